"""Let a child process change a tensor in its parent's device memory."""

import sys
from multiprocessing.queues import SimpleQueue

import torch
import torch.multiprocessing

LENGTH = 1000


def double(queue: SimpleQueue) -> None:
    tensor = queue.get()
    tensor *= 2
    torch.cuda.synchronize()


def main() -> None:
    neighbour = torch.ones(LENGTH, device="cuda")  # So that the shared one doesn't start its allocation.
    shared = torch.arange(LENGTH, device="cuda")
    context = torch.multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    child = context.Process(target=double, args=(queue,))
    child.start()
    queue.put(shared)
    child.join()
    if child.exitcode != 0:
        sys.exit(f"the child ended with status {child.exitcode}")
    torch.testing.assert_close(shared.cpu(), 2 * torch.arange(LENGTH))
    torch.testing.assert_close(neighbour.cpu(), torch.ones(LENGTH))
    print(f"the child left {shared[:3].tolist()} to {shared[-1].item()}")


if __name__ == "__main__":
    main()
