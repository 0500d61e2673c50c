"""Use Numba's kernels, with constant and shared memory and atomics, on both sides of each disturbance."""

import numpy
from disturbance import DISTURBANCES, disturb

# numba-cuda 0.30 looks this name up when it first compiles, and NumPy 2.5 no longer has it.
vars(numpy).setdefault("row_stack", numpy.vstack)

from numba import cuda, int64  # noqa: E402

BLOCKS, THREADS = 256, 128
SIZE = BLOCKS * THREADS
INCREMENTS = numpy.array([3, 1, 4, 1, 5, 9, 2, 6], dtype=numpy.int64)
FAR_AWAY = 1 << 40


@cuda.jit
def increase(values):
    increments = cuda.const.array_like(INCREMENTS)
    index = cuda.grid(1)
    values[index] += increments[index % increments.size]


@cuda.jit
def add_up(values, total):
    partial = cuda.shared.array(THREADS, int64)
    thread = cuda.threadIdx.x
    partial[thread] = values[cuda.grid(1)]
    half = THREADS // 2
    while half > 0:
        cuda.syncthreads()
        if thread < half:
            partial[thread] += partial[thread + half]
        half //= 2
    if thread == 0:
        cuda.atomic.add(total, 0, partial[0])


@cuda.jit
def shift(values, distance, result):
    index = cuda.grid(1)
    result[index] = values[index + distance]


def main() -> None:
    expected = numpy.arange(SIZE, dtype=numpy.int64)
    values = cuda.to_device(expected)
    scratch = cuda.to_device(expected)

    def advance() -> None:
        total = cuda.to_device(numpy.zeros(1, dtype=numpy.int64))
        increase[BLOCKS, THREADS](values)
        add_up[BLOCKS, THREADS](values, total)
        expected[:] += numpy.resize(INCREMENTS, SIZE)
        numpy.testing.assert_array_equal(values.copy_to_host(), expected)
        seen = total.copy_to_host()[0]
        numpy.testing.assert_equal(seen, expected.sum())
        print(f"total {seen}", flush=True)

    def read_far_away() -> None:
        increase[BLOCKS, THREADS](scratch)
        shift[BLOCKS, THREADS](values, FAR_AWAY, scratch)

    advance()
    for _ in range(DISTURBANCES):
        disturb(cuda.synchronize, read_far_away, "CUDA_ERROR_ILLEGAL_ADDRESS")
        advance()


if __name__ == "__main__":
    main()
