#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string_view>

namespace unstick::driver {

/// A function of the C library, and what is to be called in its place.
struct Import {
  template <class Function>
  Import(std::string_view called, Function* instead)
      : name(called), replacement(reinterpret_cast<void*>(instead)) {}

  std::string_view name;
  void* replacement;
};

/// Interposes on one loaded library alone, by filling in its table of imports as the loader does. The rest
/// of the process keeps the C library's own functions. Returns how many slots it filled, or throws `Failure`.
size_t rebind(void* library, std::span<const Import> imports);
size_t rebind(uint64_t base, uint64_t dynamic_section, std::span<const Import> imports);

/// Those that are wanted, among the names that `rebind` could fill in. Each is followed by a null.
std::set<std::string_view> imported_names(void* library, bool (*is_wanted)(std::string_view));

}  // namespace unstick::driver
