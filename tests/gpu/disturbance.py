"""The point that a script's state must survive: a fault with --fault, and otherwise one drill."""

import sys
from collections.abc import Callable

DISTURBANCES = 3
# Libraries wait an unknown number of times. With `--drill 1000` those waits hardly count, and this many
# in a row bring exactly one drill.
WAITS_A_DRILL = 1000


def disturb(wait: Callable[[], object], launch_bad_kernel: Callable[[], object], error_text: str) -> None:
    if "--fault" not in sys.argv:
        for _ in range(WAITS_A_DRILL):
            wait()
        return
    wait()
    try:
        launch_bad_kernel()
        wait()
    except RuntimeError as error:
        if error_text not in str(error):
            raise
    else:
        sys.exit(f"expected '{error_text}', saw no error")


def disturb_torch() -> None:
    import torch  # Not every script has it.

    def index_out_of_range() -> torch.Tensor:
        return torch.zeros(4, device="cuda")[torch.full((2,), 100, device="cuda")]

    disturb(torch.cuda.synchronize, index_out_of_range, "device-side assert")
