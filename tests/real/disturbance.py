"""The point that a script's state must survive: a fault with --fault, and otherwise one drill."""

import sys
from collections.abc import Callable

DISTURBANCES = 3
# Libraries wait an unknown number of times. With `--drill 1000` those waits hardly count, and this many
# in a row bring exactly one drill.
WAITS_A_DRILL = 1000
FAULT_WANTED = "--fault" in sys.argv
ASSERT_TEXT = "device-side assert"


def expect_error(work: Callable[[], object], error_text: str) -> None:
    try:
        work()
    except Exception as error:  # Each framework has classes of its own.
        if error_text not in str(error):
            raise
        print("caught:", str(error).splitlines()[0], file=sys.stderr)
    else:
        sys.exit(f"expected '{error_text}', saw no error")


def disturb(wait: Callable[[], object], launch_bad_kernel: Callable[[], object], error_text: str) -> None:
    if FAULT_WANTED:
        expect_error(lambda: (launch_bad_kernel(), wait()), error_text)
        return
    for _ in range(WAITS_A_DRILL):
        wait()


def disturb_torch() -> None:
    import torch  # Not every script has it.

    def index_out_of_range() -> torch.Tensor:
        return torch.zeros(4, device="cuda")[torch.full((2,), 100, device="cuda")]

    disturb(torch.cuda.synchronize, index_out_of_range, ASSERT_TEXT)
