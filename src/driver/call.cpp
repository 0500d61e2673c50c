#include "driver/call.hpp"

namespace unstick::driver {

uintptr_t Symbol::look_up(const Instance& instance) {
  const uintptr_t offset = library::offset_of(name_);
  offset_.store(offset, std::memory_order_relaxed);
  return offset != 0 ? instance.base() + offset : 0;
}

std::string error_name(CUresult result) {
  const char* name = nullptr;
  DRIVER(cuGetErrorName).in(first())(result, &name);
  return name != nullptr ? name : "CUDA error " + std::to_string(result);
}

}  // namespace unstick::driver
