"""Common bugs of CuPy programs, in raw kernels and elementwise ones."""

from functools import partial

import cupy
import numpy
from scene import BAD_PLACE, COUNT, GARBAGE, SMALL, TOO_LONG, Bug, Case, Scene, Work, assert_at, line_of, main

SOURCE = """
#define KERNEL extern "C" __global__ void
__device__ int place() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL blur_pairs(const float* in, float* out) { out[place()] = (in[place()] + in[place() ^ 1]) / 2; }
KERNEL stretch_image(const float* in, float* out) { out[place()] = in[place() / 2]; }
KERNEL apply_gamma(const float* in, float* out) { out[place()] = powf(fabsf(in[place()]), 0.45f); }
KERNEL threshold_pixels(const float* in, float* out) { out[place()] = in[place()] > 0.5f; }
KERNEL iterate_orbits(float* points) {
  float x = points[place()];
  for (int step = 0; step < 200000; ++step) x = 3.7f * x * (1 - x);
  points[place()] = x;
}

KERNEL invert_image(const float* in, float* out) { out[place()] = 1 - in[place()]; }

KERNEL look_up_ids(const int* ids, const float* in, float* out) {
  assert(ids[place()] >= 0);
  out[place()] = in[ids[place()]];
}

__device__ float colour(const float* palette, int entry) {
  assert(entry < 256);
  return palette[entry];
}
KERNEL apply_palette(const int* ids, const float* in, float* out) { out[place()] = colour(in, ids[place()]); }

KERNEL gather_rows(const int* ids, const float* in, float* out) {
  out[place()] = in[64LL * ids[place()] + place() % 64];
}

KERNEL weigh_bins(const int* ids, const float* in, float* out) {
  __shared__ float bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  bins[ids[place()]] = in[place()];
  __syncthreads();
  out[place()] = bins[threadIdx.x];
}

KERNEL run_opcodes(const int* ids, const float* in, float* out) {
  if (ids[place()] > 1) __trap();
  out[place()] = ids[place()] == 0 ? in[place()] : -in[place()];
}

__device__ __noinline__ int height(int node, const int* right_children) {
  if (node <= 0) return 0;
  return 1 + max(height(node - 1, right_children), height(right_children[node], right_children));
}
KERNEL measure_trees(const int* ids, const float* in, float* out) {
  out[place()] = in[place()] + height(ids[place()] + 2, ids);
}
"""
THREADS = 256

module = cupy.RawModule(code=SOURCE)
write_markers = cupy.ElementwiseKernel(
    "int64 first, int64 step", "raw float32 out", "out[first + step * i] = -7", "write_markers"
)


def launch(name: str, *arguments: object, blocks: int = COUNT // THREADS) -> None:
    module.get_function(name)((blocks,), (THREADS,), arguments)


def marks(count: int) -> numpy.ndarray:
    return (1000 + numpy.arange(count) % 251).astype(numpy.float32)


class CupyScene(Scene):
    def __init__(self) -> None:
        super().__init__()
        self.a, self.b, self.points = (cupy.zeros(COUNT, numpy.float32) for _ in range(3))
        self.stream, self.side = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
        a, b = self.a, self.b
        self.stages = [
            lambda: cupy.add(a, a, out=b),
            lambda: launch("blur_pairs", b, a),
            lambda: cupy.tanh(a, out=b),
            lambda: launch("stretch_image", b, a),
            lambda: cupy.multiply(a, a, out=b),
            lambda: launch("apply_gamma", b, a),
            lambda: cupy.cos(a, out=b),
            lambda: launch("threshold_pixels", b, a),
        ]

    def marked(self, count: int) -> cupy.ndarray:
        return cupy.asarray(marks(count))

    def is_marked(self, array: cupy.ndarray) -> bool:
        return numpy.array_equal(array.get(), marks(len(array)))

    def address(self, array: cupy.ndarray) -> int:
        return array.data.ptr

    def synchronize(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    def capture(self, work: Work) -> Work:
        with self.stream:
            self.stream.begin_capture()
            work()
            graph = self.stream.end_capture()
        return partial(graph.launch, self.stream)

    def keep_side_busy(self, launches: int) -> None:
        with self.side:
            for _ in range(launches):
                launch("iterate_orbits", self.points, blocks=16)


def bad_id(scene: CupyScene, kernel: str, value: int, words: list[str]) -> Bug:
    ids = cupy.zeros(COUNT, numpy.int32)
    return Bug(
        kernel,
        words,
        lambda _: launch(kernel, ids, scene.a, scene.b),
        lambda: ids[BAD_PLACE : BAD_PLACE + 1].set(numpy.array([value], numpy.int32)),
    )


def assert_on(text: str) -> list[str]:
    """CuPy names the file after a hash of the source."""
    return assert_at(f".cu:{line_of(text, SOURCE)}")


assert_in_kernel = partial(bad_id, kernel="look_up_ids", value=-1, words=assert_on("assert(ids"))
assert_in_function = partial(bad_id, kernel="apply_palette", value=256, words=assert_on("assert(entry"))
far_read = partial(bad_id, kernel="gather_rows", value=GARBAGE, words=["a read"])
shared_overrun = partial(bad_id, kernel="weigh_bins", value=1 << 20, words=[])
unknown_opcode = partial(bad_id, kernel="run_opcodes", value=9, words=[])
deep_recursion = partial(
    bad_id, kernel="measure_trees", value=200_000, words=["stack overflow", "cudaLimitStackSize"]
)


def empty_input(scene: CupyScene) -> Bug:
    """An empty array has a null pointer."""
    empty = cupy.empty(0, numpy.float32)
    return Bug(
        "invert_image",
        ["a read", "near null"],
        lambda bad: launch("invert_image", empty if bad else scene.a, scene.b),
    )


def freed_result(scene: CupyScene) -> Bug:
    """The program keeps an array's address, but not the array."""
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    held = [cupy.zeros(16 * COUNT, numpy.float32)]
    address = numpy.uint64(held[0].data.ptr)

    def free() -> None:
        held.clear()
        pool.free_all_blocks()

    return Bug("invert_image", ["a write", "freed"], lambda _: launch("invert_image", scene.a, address), free)


def host_read(scene: CupyScene) -> Bug:
    on_host = marks(COUNT)
    return Bug(
        "invert_image",
        ["a read", "host memory"],
        lambda bad: launch("invert_image", numpy.uint64(on_host.ctypes.data) if bad else scene.a, scene.b),
        may_not_fault=True,
    )


def overrun(scene: CupyScene, step: int) -> Bug:
    array = scene.among_others(SMALL)
    first = SMALL - 1 if step < 0 else 0
    return Bug(
        "write_markers",
        ["a write"],
        lambda bad: write_markers(first, step, array, size=(TOO_LONG if bad else SMALL) // abs(step)),
        may_decline=True,
    )


PROCESSES = [
    [
        Case("assert_first_launch", assert_in_kernel, cold=True),
        Case("assert_in_function_graph", assert_in_function, before=5, graph=True),
        Case("null_read_graph", empty_input, before=2, behind=4, graph=True),
        Case("freed_write_long", freed_result, before=110, behind=190),
        Case("host_read_busy", host_read, busy=True),
        Case("overrun_backwards", partial(overrun, step=-1)),
    ],
    [
        Case("far_read_graph", far_read, graph=True),
        Case("shared_overrun", shared_overrun),
        Case("trap", unknown_opcode, before=5, behind=6),
        Case("stack_overflow", deep_recursion),
        Case("overrun_strided_graph", partial(overrun, step=512), graph=True),
    ],
]

if __name__ == "__main__":
    main(CupyScene, PROCESSES)
