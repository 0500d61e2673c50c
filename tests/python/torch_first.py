"""Imports PyTorch before unstick. Whether that loads the driver depends on how PyTorch was built."""

import torch

# isort: split
import unstick

from driver import Gpu

values = torch.arange(4, device="cuda")
torch.cuda.synchronize()
gpu = Gpu()
print(unstick.health().state)
try:
    with unstick.deadline(0.5):
        gpu.hang()
        torch.cuda.synchronize()
except unstick.Error as error:
    print(type(error).__name__)
print((values * 2).tolist())
