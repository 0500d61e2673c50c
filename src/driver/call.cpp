#include "driver/call.hpp"

namespace unstick::driver {

std::string error_name(CUresult result) {
  const char* name = nullptr;
  DRIVER(cuGetErrorName).in(first())(result, &name);
  return name != nullptr ? name : "CUDA error " + std::to_string(result);
}

}  // namespace unstick::driver
