"""Run jitted JAX functions on both sides of faults, which a custom call causes for one input."""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy
from digest import digest
from disturbance import FAULT_WANTED, expect_error

GOOD, BAD = 0, 1
# It gives 7 for an index of 0, and faults for any other, some time after it has begun.
SOURCE = """
#include <xla/ffi/api/ffi.h>

namespace ffi = xla::ffi;
using Numbers = ffi::Buffer<ffi::S32>;

__global__ void read_table(const int* index, int* result) {
  for (const long long start = clock64(); *index != 0 && clock64() - start < 20'000'000;) {
  }
  *result = *index == 0 ? 7 : *reinterpret_cast<volatile int*>(0x10000);
}

ffi::Error launch(cudaStream_t stream, Numbers index, ffi::Result<Numbers> result) {
  read_table<<<1, 1, 0, stream>>>(index.typed_data(), result->typed_data());
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    look_up, launch, ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().Arg<Numbers>().Ret<Numbers>());
"""


def expect_lost(function: Callable[[jax.Array], jax.Array]) -> None:
    """The call raises, or else each reading of its result does."""
    try:
        result = function(jax.numpy.array([BAD], numpy.int32))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        print("caught:", str(error).splitlines()[0], file=sys.stderr)
        return
    for _ in range(2):
        expect_error(lambda: numpy.asarray(result), "")


def load_look_up(nvcc: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory, "look_up.so")
        source = Path(directory, "look_up.cu")
        source.write_text(SOURCE)
        flags = ["-w", "-shared", "-Xcompiler=-fPIC", "-arch=native", "-I", jax.ffi.include_dir()]
        subprocess.run([nvcc, *flags, source, "-o", library], check=True)
        handler = ctypes.CDLL(library).look_up
    jax.ffi.register_ffi_target("look_up", jax.ffi.pycapsule(handler), platform="CUDA")


def main() -> None:
    load_look_up(nvcc=sys.argv[1])
    call = jax.ffi.ffi_call("look_up", jax.ShapeDtypeStruct((1,), numpy.int32))
    once = jax.jit(lambda index: 2 * call(index))
    plus_one = jax.jit(lambda value: value + 1)

    @jax.jit
    def in_loop(index: jax.Array) -> jax.Array:
        return jax.lax.while_loop(
            lambda total: total[0] < 20, lambda total: total + call(index + 0 * total), 0 * index
        )

    def chained(index: jax.Array) -> jax.Array:
        value = once(index)
        for _ in range(2000):
            value = plus_one(value)
        return value

    matrix = jax.numpy.arange(4096.0).reshape(64, 64) % 7
    for function in (once, in_loop, chained):
        print(function(jax.numpy.array([GOOD], numpy.int32)))
        if FAULT_WANTED:
            expect_lost(function)
        print(
            function(jax.numpy.array([GOOD], numpy.int32)), digest(numpy.asarray(matrix @ matrix)), flush=True
        )


if __name__ == "__main__":
    main()
