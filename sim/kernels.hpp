#pragma once

#include <chrono>
#include <cstring>

#include "modules.hpp"

/// The simulator doesn't interpret PTX. For each kernel of the scenarios, and of unstick itself, it has a
/// host function of the same name, which does the work of the whole grid.
namespace sim {

using Shape = std::array<unsigned, 3>;

inline uint64_t volume(const Shape& shape) { return uint64_t{shape[0]} * shape[1] * shape[2]; }

/// One launch, as its kernel sees it.
struct Launch {
  const Function* function;
  std::vector<std::string> arguments;
  uint64_t blocks;
  uint64_t waves;
  Shape grid;        ///< For a slice, that of the whole launch.
  Shape first = {};  ///< The index of its first block.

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

/// Null if there is none.
HostKernel host_kernel(std::string_view entry);

int registers_of(std::string_view name, const Entry& entry);

/// Zero for all but the kernels that spin.
std::chrono::nanoseconds duration_of(const Launch& launch);

/// Whether it is launched in a context of its own so as to run beside a kernel that hangs.
bool overtakes(std::string_view entry);

}  // namespace sim
