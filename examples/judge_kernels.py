"""Judges generated kernels in one process, though some fault and some hang."""

import unstick  # Before anything that loads CUDA.

# isort: split
import cupy

SIZE = 256
DEADLINE = 0.5
SOURCE = """extern "C" __global__ void square(const int* in, volatile int* out) {
  const int i = threadIdx.x;
  %s
}"""
# The fourth stops by itself after some seconds, which a real hang would not.
CANDIDATES = [
    "out[i] = in[i] * in[i];",
    "out[i] = in[i] * 2;",
    "assert(in[i] > 0); out[i] = in[i] * in[i];",
    "for (const long long start = clock64(); clock64() - start < 10000000000;) out[i] = 0;",
    "out[i] = 0; for (int n = 0; n < in[i]; ++n) out[i] = out[i] + in[i];",
] * 2


def judge(body: str) -> str:
    kernel = cupy.RawKernel(SOURCE % body, "square")
    try:
        with unstick.attempt(deadline=DEADLINE):
            given, result = cupy.arange(SIZE, dtype="int32"), cupy.zeros(SIZE, "int32")
            kernel((1,), (SIZE,), (given, result))
            return "right" if result.tolist() == [each * each for each in range(SIZE)] else "wrong"
    except (unstick.Fault, unstick.Timeout) as failure:
        if unstick.health().state == "stuck":
            raise  # The kernel may have overwritten other data, so this process must end.
        return "hang" if isinstance(failure, unstick.Timeout) else "fault"


if __name__ == "__main__":
    for number, body in enumerate(CANDIDATES):
        print(f"kernel {number}: {judge(body)}", flush=True)
