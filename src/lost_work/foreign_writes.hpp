#pragma once

#include <span>
#include <string>

#include "objects/code/function.hpp"

/// What a kernel from outside PyTorch, such as Triton's, may write. PyTorch counts no change for it, so each
/// pointer that it is given stands for one. After a fault, python/hooks leaves out those that it only reads.
namespace unstick::lost_work::foreign_writes {

struct Argument {
  /// By the kernel's C++ name. It is slow.
  bool is_const() const;

  uint64_t address = 0;
  const std::string* kernel = nullptr;
  unsigned parameter = 0;
};

/// For a launch whose arguments the driver has read. Valid until this thread calls this again.
std::span<const Argument> pointers_given(const objects::Kernel& kernel, void** parameters, void** extra);

}  // namespace unstick::lost_work::foreign_writes
