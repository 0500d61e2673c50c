import math
import sys
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from ._attempt import attempt
from ._deadline import in_seconds
from ._errors import Error, Fault, Timeout

# For a configuration whose every try is lost to another thread's fault.
MOST_TRIES = 5


@dataclass
class Search:
    untried: int
    has_winner: bool = False
    failure: Fault | Timeout | None = None


def time_config(bench: Any, tuner: Any, seconds: float, args: Any, kwargs: Any) -> Any:
    """Returns the failure of one that faults or hangs. Its tensors are then as it found them."""
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, sys.modules["torch"].Tensor)]
    for tries in range(1, MOST_TRIES + 1):
        has_begun = False
        try:
            with attempt(tensors, deadline=seconds):
                has_begun = True
                return bench(tuner, *args, **kwargs)
        except (Fault, Timeout) as failure:
            is_recovered = failure.event is not None and failure.event.recovered
            if not has_begun or not is_recovered or (failure.collateral and tries == MOST_TRIES):
                raise
            if not failure.collateral:
                return failure


def skip_bad_configs(deadline: float | timedelta = 10) -> None:
    """Makes Triton's autotuner skip a configuration that faults, or that has a launch outlast `deadline`.

    If no configuration works, the last failure is raised.
    """
    seconds = in_seconds(deadline)
    if "triton" not in sys.modules or "torch" not in sys.modules:
        raise Error("import torch and triton before calling skip_bad_configs")
    autotuner = sys.modules["triton"].runtime.Autotuner
    if not hasattr(autotuner, "_bench"):
        raise Error(f"unstick doesn't know the autotuner of Triton {sys.modules['triton'].__version__}")
    if not hasattr(autotuner, "_unstick_originals"):
        autotuner._unstick_originals = autotuner._bench, autotuner.prune_configs
    bench, prune = autotuner._unstick_originals

    def begin_search(tuner: Any, *args: object, **kwargs: object) -> Any:
        configs = prune(tuner, *args, **kwargs)
        tuner._unstick_search = Search(len(configs))
        return configs

    def careful_bench(tuner: Any, *args: object, **kwargs: object) -> Any:
        search = getattr(tuner, "_unstick_search", None) or Search(1)
        search.untried -= 1
        times = time_config(bench, tuner, seconds, args, kwargs)
        if isinstance(times, Fault | Timeout):
            search.failure, times = times, [math.inf] * 3
        search.has_winner |= times != [math.inf] * 3
        if search.untried <= 0:
            tuner._unstick_search = None
            if search.failure is not None and not search.has_winner:
                raise search.failure
        return times

    autotuner.prune_configs, autotuner._bench = begin_search, careful_bench
