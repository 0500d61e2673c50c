"""What the library calls, each time on a new thread. Both return why the hooks don't work, or nothing."""

import threading

import _unstick_tensors as tensors
import _unstick_training as training
import torch

lock = threading.Lock()
is_installed = False


def test_allocator(has_had_report: bool) -> None:
    if has_had_report or not torch.cuda.is_initialized():
        return
    backend = torch.cuda.get_allocator_backend()
    if backend == "native" and any(map(torch.cuda.memory_allocated, range(torch.cuda.device_count()))):
        raise AssertionError("its allocator reports no blocks")
    if backend not in ("native", "cudaMallocAsync"):
        raise AssertionError(f"it uses the allocator '{backend}'")


def install(has_had_report: bool) -> str:
    global is_installed
    try:
        with lock:
            test_allocator(has_had_report)
            if not is_installed:
                tensors.test_poison()
                training.install()
            is_installed = True
    except Exception as error:
        return f"PyTorch {torch.__version__} fails unstick's self-test: {error}"
    return ""


def search(has_had_report: bool, cause: bytes, is_first: bool, is_any_unfound: bool, thread: int) -> str:
    if failure := install(has_had_report):
        return failure
    training.record_error(cause.decode(errors="replace"))
    training.repair(is_first, is_first or is_any_unfound, thread)
    return ""
