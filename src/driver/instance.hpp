#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "driver/library.hpp"
#include "support/free_ranges.hpp"

namespace unstick::driver {

class Belongings;

/// One loaded copy of the driver library. A sticky error lives here, not in the process or the GPU.
/// All instances are copies of one file, so a function has the same offset in each.
class Instance {
 public:
  /// Loads one more, which has yet to be started. Throws `Failure`.
  static Instance& load();

  explicit Instance(library::Copy copy);

  /// Calls `cuInit`. Throws `Failure`.
  void start();

  uintptr_t base() const { return base_; }
  bool has_code_at(uintptr_t address) const { return code_.contains(address); }

  /// One of NVIDIA's runtimes has started on it, and may keep pointers into it.
  void pin() { is_pinned_ = true; }

  /// From here on it gives up no addresses, and no heap block that holds one of `handles`: the program
  /// may still go by those values, so nothing else may get them.
  void begin_retirement(std::vector<uint64_t> handles);

  /// Unloads it, unless it is pinned or the first, and frees all that it has left but `kept`. Ends this
  /// object.
  void finish_retirement(const std::vector<Range>& kept);

 private:
  library::Copy copy_;
  uintptr_t base_ = 0;
  Range code_;
  Belongings* belongings_ = nullptr;
  std::atomic<bool> is_pinned_ = false;
};

/// Finds and loads the installed driver, and makes it current. Throws `Failure`.
void load_first(std::span<const char* const> symbols);

/// Only while no other thread is inside the driver.
void make_current(Instance& instance);

/// Counts the switches so far. What was made in an earlier generation has to be made again.
using Generation = uint32_t;

namespace detail {
inline std::atomic<Instance*> first = nullptr;
inline std::atomic<Instance*> current = nullptr;
inline std::atomic<Generation> generation = 0;
}  // namespace detail

/// It stays loaded for good, so the strings and tables that it hands out stay valid.
inline Instance& first() { return *detail::first.load(std::memory_order_acquire); }
inline Instance& current() { return *detail::current.load(std::memory_order_acquire); }
inline Generation generation() { return detail::generation.load(std::memory_order_acquire); }

}  // namespace unstick::driver
