"""Use CuPy's compiled kernels, cached FFT plan and cuBLAS handle on both sides of each disturbance."""

import cupy
import numpy
from disturbance import DISTURBANCES, disturb

SIDE = 64
NOWHERE = numpy.uint64(0x10000)
SOURCE = """
extern "C" __global__ void store_at(int* address) { *address = 1; }
extern "C" __global__ void add_index(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += threadIdx.x; }
"""

store_at = cupy.RawKernel(SOURCE, "store_at")
add_index = cupy.RawKernel(SOURCE, "add_index")
twice_plus_one = cupy.ElementwiseKernel("float32 x", "float32 y", "y = 2 * x + 1", "twice_plus_one")


def advance(matrix: cupy.ndarray, expected: numpy.ndarray) -> None:
    """Change both in the same way, and compare them. Small integers keep the arithmetic exact."""
    twice_plus_one(matrix, matrix)
    add_index((SIDE,), (SIDE,), (matrix,))
    expected[:] = 2 * expected + 1 + numpy.arange(SIDE)
    product = (matrix @ cupy.ones_like(matrix)).get()
    spectrum = cupy.fft.fft(matrix).get()
    numpy.testing.assert_array_equal(product, expected @ numpy.ones_like(expected))
    numpy.testing.assert_allclose(spectrum, numpy.fft.fft(expected), rtol=1e-4, atol=0.1)
    print(f"product {product[-1, -1]}, spectrum {spectrum[-1, 1]}", flush=True)


def main() -> None:
    expected = numpy.eye(SIDE, dtype=numpy.float32)
    matrix = cupy.asarray(expected)
    advance(matrix, expected)
    for _ in range(DISTURBANCES):
        disturb(
            cupy.cuda.runtime.deviceSynchronize,
            lambda: store_at((1,), (1,), (NOWHERE,)),
            "illegal memory access",
        )
        advance(matrix, expected)


if __name__ == "__main__":
    main()
