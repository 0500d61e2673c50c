"""Use CuPy's kernels, FFT plan, cuBLAS handle, sorts and generators on both sides of each disturbance."""

import cupy
import numpy
from digest import digest
from disturbance import DISTURBANCES, disturb

SIDE, SAMPLES = 64, 100_000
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


def sample(generator: cupy.random.Generator) -> None:
    """The new generator keeps its state in an array, and the legacy one keeps it in cuRAND."""
    for samples in (generator.random(SAMPLES), cupy.random.random(SAMPLES)):
        on_host = samples.get()
        numpy.testing.assert_allclose(on_host.mean(), 0.5, atol=0.01)
        numpy.testing.assert_array_equal(cupy.sort(samples).get(), numpy.sort(on_host))
        numpy.testing.assert_allclose((samples + 1).sum().get(), (on_host + 1).sum())
        numpy.testing.assert_allclose(samples.cumsum().get(), on_host.cumsum())
        numpy.testing.assert_equal(samples.argmax().item(), on_host.argmax())
        rows = samples.reshape(100, -1)
        numpy.testing.assert_array_equal(rows.max(axis=0).get(), on_host.reshape(rows.shape).max(axis=0))
        print(f"samples {digest(on_host)}", flush=True)


def main() -> None:
    cupy.random.seed(0)
    generator = cupy.random.default_rng(0)
    expected = numpy.eye(SIDE, dtype=numpy.float32)
    matrix = cupy.asarray(expected)

    def store_nowhere() -> None:
        (matrix + 1).sum()  # No wait comes between this ordinary work and the fault.
        store_at((1,), (1,), (NOWHERE,))

    advance(matrix, expected)
    sample(generator)
    for _ in range(DISTURBANCES):
        disturb(cupy.cuda.runtime.deviceSynchronize, store_nowhere, "illegal memory access")
        advance(matrix, expected)
        sample(generator)


if __name__ == "__main__":
    main()
