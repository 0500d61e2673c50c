"""As lines.cuh, in Triton. `bad` holds indexes that are far out of range."""

import triton
import triton.language as tl


@triton.jit
def load(data, bad):
    places = tl.arange(0, 128)
    index = tl.load(bad + places)
    values = tl.load(data + index)  # load
    tl.store(data + places, values)


@triton.jit
def store(data, bad):
    index = tl.load(bad + tl.arange(0, 128))
    tl.store(data + index, 1.0)  # store


@triton.jit
def misaligned(data, bad):
    shift = tl.load(bad) % 2 + 1
    odd = (data.to(tl.int64) + shift).to(data.dtype)
    tl.store(odd, 1.0)  # misaligned


@triton.jit(debug=True)
def asserted(data, bad):
    index = tl.load(bad + tl.arange(0, 128))
    tl.device_assert(index < 128, "bad index")  # asserted
    tl.store(data + index, 1.0)
