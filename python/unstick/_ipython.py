"""`%load_ext unstick`: each cell waits for the GPU at its end, and so raises its own fault."""

import sys
from typing import Any

from ._abi import library
from ._health import health
from ._losses import Watch

HOW_TO_START = (
    "Restart the kernel and run `%load_ext unstick` before any import, or start Jupyter or IPython as in "
    "`unstick run -- jupyter lab`."
)


def end_cell(shell: Any, watch: Watch, result: Any, has_raised: bool) -> bool:
    # An interrupt that came while Python was running has left the GPU's work as it was.
    library.unstick_python_set_interrupted(
        isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt)
    )
    try:
        failure = watch.collect()
        if failure is None or not (watch.losses() or watch.has_had_error()):
            return has_raised  # A fault that is stuck has been raised by its own cell.
        if not has_raised:
            raise failure
        print(f"unstick: {failure}", file=sys.stderr)
    except (Exception, KeyboardInterrupt) as error:
        if result is not None:
            result.error_in_exec = error
        shell.showtraceback(exception_only=True)
    finally:
        library.unstick_python_set_interrupted(False)
    return True


def load_ipython_extension(shell: Any) -> None:
    if (now := health()).state == "unprotected":
        raise sys.modules["IPython.core.error"].UsageError(f"{now.reason}. {HOW_TO_START}")
    run_nodes = shell.run_ast_nodes

    async def run_and_wait(*args: object, **kwargs: Any) -> bool:
        watch = Watch()
        return end_cell(shell, watch, kwargs.get("result"), await run_nodes(*args, **kwargs))

    shell.run_ast_nodes = run_and_wait


def unload_ipython_extension(shell: Any) -> None:
    vars(shell).pop("run_ast_nodes", None)
