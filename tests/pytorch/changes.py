"""What the cases of lost changes to older tensors share."""

import sys
import unittest
from contextlib import nullcontext

import torch
from common import LOST, Case, gpu, hold_up, values
from torch.nn.functional import embedding

BATCHES, BAD = 5, 2
MODES = (nullcontext, torch.inference_mode)
can_follow_blocks = unittest.skipUnless(sys.version_info >= (3, 12), "needs Python 3.12")


class Changes(Case):
    def setUp(self):
        super().setUp()
        self.table = gpu.upload(torch.arange(100.0)[:, None])
        self.ids = [gpu.upload(torch.tensor([each])) for each in (*range(BATCHES), 1000)]
        # A kernel's first launch waits for the GPU.
        self.score(0).add_(self.score(1)).mul_(1).copy_(self.score(0)).zero_().item()
        hold_up()
        self.table.mul_(1)  # The first change has this file parsed, which could outlast a later hold-up.
        gpu.synchronize()

    def score(self, batch):
        if batch == BAD:
            hold_up()
        return embedding(self.ids[-1 if batch == BAD else batch], self.table)[0]

    def assert_stale(self, tensor):
        with self.assertRaisesRegex(RuntimeError, f"{LOST}.*CUDA_ERROR_ASSERT.*change to it in place"):
            values(tensor)
