"""What simulated_gpu.py has, for a real one."""

from contextlib import nullcontext

import torch

TYPE = "cuda"
this_thread = nullcontext
synchronize = torch.cuda.synchronize

table, beyond_it = torch.zeros(4, device=TYPE), torch.tensor([100], device=TYPE)


def as_hook(function):
    return function


def make(factory, *args, **kwargs):
    """Without waiting for it."""
    return factory(*args, **kwargs, device=TYPE)


def upload(tensor):
    return tensor.detach().to(TYPE)


def download(tensor):
    return tensor.detach().cpu()


def fault():
    table[beyond_it]


def store(is_bad):
    from tuned_kernel import store_at

    store_at[(1,)](table, -table.data_ptr() // table.element_size() if is_bad else 0)


def fault_in_foreign_kernel(*written):
    from tuned_kernel import double

    double.fn[(1,)](*written, 16)


def copy_in_foreign_kernel(given, written):
    from tuned_kernel import copy_one

    copy_one[(1,)](given, written)


def hang():
    torch.cuda._sleep(10**10)  # Cycles: under 10 s.
