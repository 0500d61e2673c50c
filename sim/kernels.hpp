#pragma once

#include <chrono>
#include <cstring>

#include "modules.hpp"

/// Most kernels of the tests have a model here: a host function, found by the kernel's name, that does the
/// work of the whole grid. Any other kernel's PTX is interpreted.
namespace sim {

using Shape = std::array<unsigned, 3>;

inline uint64_t volume(const Shape& shape) { return uint64_t{shape[0]} * shape[1] * shape[2]; }

/// One launch, as its kernel sees it.
struct Launch {
  const Function* function;
  std::vector<std::string> arguments;
  Shape grid;
  Shape block;
  uint64_t waves;

  /// Every access of a kernel goes through here, and faults where a GPU's would.
  char* reach(CUdeviceptr address, size_t size, bool is_write) const;

  template <class T>
  T argument(size_t index) const {
    T value{};
    require(index < arguments.size() && arguments[index].size() == sizeof value, CUDA_ERROR_LAUNCH_FAILED);
    std::memcpy(&value, arguments[index].data(), sizeof value);
    return value;
  }
};

/// Throws `Error` to fault.
using HostKernel = void (*)(const Launch&);

/// Throws if the kernel has no model and can't be interpreted.
HostKernel host_kernel(const Function& function);

int registers_of(std::string_view name, const Entry& entry);

/// Zero for all but the kernels that spin.
std::chrono::nanoseconds duration_of(const Launch& launch);

}  // namespace sim
