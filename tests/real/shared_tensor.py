"""Send tensors to another process, which changes them in place, with disturbances on both sides."""

import sys
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing
from disturbance import ASSERT_TEXT, FAULT_WANTED, disturb_torch, expect_error

LENGTH = 1000


def double(line: Connection) -> None:
    kept = line.recv()
    disturb_torch()
    kept *= 2
    line.send(kept.sum().item())
    while True:
        try:
            line.send(line.recv().sum().item())
        except RuntimeError:
            line.send("lost")
        except EOFError:
            return


def send_lost(line: Connection, table: torch.Tensor) -> None:
    """This process makes no call after the fault until the other has answered."""
    beyond = torch.tensor([LENGTH]).cuda()
    torch.cuda._sleep(10**8)
    line.send(table[beyond])
    if (answer := line.recv()) != "lost":
        sys.exit(f"a lost tensor was read as {answer}")
    expect_error(torch.cuda.synchronize, ASSERT_TEXT)


def main() -> None:
    neighbour = torch.ones(LENGTH, device="cuda")  # So that the shared one doesn't start its allocation.
    shared = torch.arange(LENGTH, device="cuda")
    context = torch.multiprocessing.get_context("spawn")
    line, other_end = context.Pipe()
    child = context.Process(target=double, args=(other_end,))
    child.start()
    line.send(shared)
    print("the child read", line.recv())
    disturb_torch()
    if FAULT_WANTED:
        send_lost(line, shared)
    shared += 1
    torch.cuda.synchronize()  # PyTorch waits for nothing when it receives a tensor that it has already.
    line.send(shared)
    print("the child read", line.recv())
    line.close()
    child.join()
    if child.exitcode != 0:
        sys.exit(f"the child ended with status {child.exitcode}")
    torch.testing.assert_close(shared.cpu(), 2 * torch.arange(LENGTH) + 1)
    torch.testing.assert_close(neighbour.cpu(), torch.ones(LENGTH))


if __name__ == "__main__":
    main()
