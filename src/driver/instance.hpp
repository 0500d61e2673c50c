#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "driver/library.hpp"
#include "support/free_ranges.hpp"

namespace unstick::driver {

class InstanceResources;

/// One loaded copy of the driver library. A sticky error lives here, not in the process or the GPU.
/// All instances are copies of one file, so a function has the same offset in each.
class Instance {
 public:
  explicit Instance(library::Copy loaded);

  uintptr_t base() const { return base_; }
  Range code() const { return code_; }
  bool has_code_at(uintptr_t address) const { return code_.contains(address); }

  library::Copy copy;
  InstanceResources* resources = nullptr;
  /// One of NVIDIA's runtimes has started on the instance, and may keep pointers into it.
  std::atomic<bool> is_pinned = false;

 private:
  uintptr_t base_ = 0;
  Range code_;
};

/// Only while no other thread is inside the driver.
void make_current(Instance& instance);

/// Counts the switches so far. What was made in an earlier generation has to be made again.
using Generation = uint32_t;

namespace detail {
inline std::atomic<Instance*> first = nullptr;
inline std::atomic<Instance*> current = nullptr;
inline std::atomic<Generation> generation = 0;
}  // namespace detail

/// The first instance stays loaded for good, so the strings and tables that it hands out stay valid.
inline Instance& first() { return *detail::first.load(std::memory_order_acquire); }
inline Instance& current() { return *detail::current.load(std::memory_order_acquire); }
inline Generation generation() { return detail::generation.load(std::memory_order_acquire); }

}  // namespace unstick::driver
