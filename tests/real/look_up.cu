// A custom call for XLA. It gives 7 for an index of 0, and faults for any other, some time after it has
// begun. jax_work.py compiles it, since it needs JAX's headers.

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
