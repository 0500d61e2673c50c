#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "support/descriptor.hpp"

namespace unstick::driver {

/// One loaded copy of the driver library. A sticky error lives here, not in the process or the GPU.
/// All instances are copies of one file, so a function has the same offset in each.
class Instance {
 public:
  /// Takes over a `dlopen` handle. `copy` backs the library, unless it is the installed file.
  Instance(void* library, Descriptor copy);

  /// Lets it have the reservations of other instances, and keeps it from unmapping them.
  void share_addresses() const;

  /// The offset of an exported function, or 0 if this driver lacks it.
  uintptr_t offset_of(const char* symbol) const;
  uintptr_t base() const { return base_; }
  bool has_code_at(uintptr_t address) const { return address >= code_begin_ && address < code_end_; }

 private:
  void* library_;
  Descriptor copy_;  // Stays open: the loader knows the library by this descriptor's path.
  uintptr_t base_ = 0;
  uintptr_t code_begin_ = 0;
  uintptr_t code_end_ = 0;
};

/// Finds and loads the installed driver, and makes it current. Throws `Failure`.
void load_first();

/// Loads and initialises one more instance. Throws `Failure`.
const Instance& load_fresh();

/// Only while no other thread is inside the driver.
void make_current(const Instance& instance);

/// Whether the program loaded the driver by its path, and so can call it behind unstick's back.
bool is_also_used_directly();

/// Counts the switches so far. What was made in an earlier generation has to be made again.
using Generation = uint32_t;

namespace detail {
inline const Instance* first = nullptr;
inline std::atomic<const Instance*> current = nullptr;
inline std::atomic<Generation> generation = 0;
}  // namespace detail

/// It stays loaded for good, so the strings and tables that it hands out stay valid.
inline const Instance& first() { return *detail::first; }
inline const Instance& current() { return *detail::current.load(std::memory_order_acquire); }
inline Generation generation() { return detail::generation.load(std::memory_order_acquire); }

}  // namespace unstick::driver
