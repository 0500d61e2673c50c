#include "machine.hpp"

namespace sim {
namespace {

struct Named {
  CUresult code;
  const char* name;
};

// CMake lists the enumerators of cuda.h.
#define NAMED(code) Named{code, #code},
constexpr std::array names{
#include "error_names.inc"
};
#undef NAMED

}  // namespace

SIM_API cuGetErrorName(CUresult code, const char** name) {
  if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *name = nullptr;
  for (const Named& each : names) {
    if (each.code == code) *name = each.name;
  }
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

SIM_API cuGetErrorString(CUresult code, const char** text) { return cuGetErrorName(code, text); }

}  // namespace sim
