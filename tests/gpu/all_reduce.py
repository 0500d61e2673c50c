"""Run NCCL's collectives in a group of one."""

import os
import tempfile

import torch
from torch import distributed

LENGTH = 1 << 16


def main() -> None:
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"  # The machine may have no other interface.
    os.environ.pop("NCCL_DEBUG", None)  # Its lines go to standard output, and hold the process id.
    torch.cuda.set_device(0)
    with tempfile.TemporaryDirectory() as directory:
        distributed.init_process_group("nccl", init_method=f"file://{directory}/store", rank=0, world_size=1)
        values = torch.arange(LENGTH, device="cuda")
        gathered = torch.zeros_like(values)
        distributed.all_reduce(values)
        # With one rank a reduction changes nothing, so this is what shows that NCCL moved data.
        distributed.all_gather_into_tensor(gathered, values)
        result = gathered.cpu()
        distributed.destroy_process_group()
    torch.testing.assert_close(result, torch.arange(LENGTH))
    print(f"sum {result.sum().item()}")


if __name__ == "__main__":
    main()
