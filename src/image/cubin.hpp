#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "image/elf.hpp"

namespace unstick::ptx {

struct Variable {
  std::string name;
  size_t offset = 0;  ///< In the block, or for a constant in its bank.
  size_t size = 0;
};

/// Lays a cubin's `__device__` variables out in one block: those with initial values, then the zeroed ones.
class Block {
 public:
  Block() = default;
  explicit Block(const Elf& elf);

  /// Nothing for a symbol that is no such variable.
  std::optional<size_t> offset_of(const Elf::Symbol& symbol) const;

  size_t initialised_size = 0;
  size_t size = 0;
  size_t alignment = 1;

  /// Sections, or 0. Code for sm_100 and later has a second set of tables, with a twin of `initialised`.
  size_t initialised = 0;
  size_t initialised_twin = 0;
  size_t zeroed = 0;

 private:
  size_t zeroed_start_ = 0;
};

/// The functions that can reach some of the driver's own.
struct Users {
  std::set<std::string, std::less<>> names;
  bool may_be_any = false;  ///< One is called through a pointer.

  bool may_include(std::string_view kernel) const { return may_be_any || names.contains(kernel); }
};

/// The state that a cubin keeps between launches, by its ELF tables. Its instructions are never read.
struct CubinState {
  Block block;
  std::vector<Variable> globals;
  std::vector<Variable> constants;
  std::string managed;  ///< One of its `__managed__` variables, if it has any.

  /// The words, by offset, that the loader fills with the address of a function or a constant. Such addresses
  /// differ from one load to the next.
  std::set<size_t> loaded_in_block;
  std::set<size_t> loaded_in_bank;

  /// A function whose address the cubin's code takes, if any. Without `-rdc` a function pointer is only an
  /// index.
  std::string taken_function;

  Users heap_users;  ///< Of `malloc` or `free`.
};

inline bool is_heap_call(std::string_view callee) {
  return callee == "malloc" || callee == "free" || callee == "__nv_aligned_device_malloc";
}

/// Each throws `Malformed`.
CubinState read_state(std::string_view cubin);
Users users_of(std::string_view cubin, bool (*is_callee)(std::string_view name));

/// Whether the cubin compiled from this PTX might have any state.
bool may_keep_state(std::string_view text);

}  // namespace unstick::ptx
