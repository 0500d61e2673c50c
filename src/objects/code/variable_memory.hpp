#pragma once

#include <vector>

#include "image/cubin.hpp"
#include "objects/core/context.hpp"
#include "support/free_ranges.hpp"

namespace unstick::objects {

/// The memory of one module's `__device__` variables in one context. The memory comes from a heap of its own,
/// so that a small overrun of one of the program's buffers doesn't reach it.
class VariableMemory {
 public:
  /// Throws `driver::Failure`.
  VariableMemory(Context& context, const ptx::CubinState& state);
  VariableMemory(const VariableMemory&) = delete;
  VariableMemory& operator=(const VariableMemory&) = delete;

  /// Any thread may drop the last reference to a module, even outside any call. So the destructor calls no
  /// driver, and leaves the memory for `collect`.
  ~VariableMemory();

  uint64_t start() const { return start_; }

  static bool is_any_dropped();
  static void collect();

 private:
  struct Owned {
    Context* context;
    uint64_t lifetime;
    Range block;
    std::vector<uint64_t> listed;  ///< The variables among `allocations`.
  };
  struct Dropped;

  Owned app_handle_;
  uint64_t start_ = 0;
};

}  // namespace unstick::objects
