#pragma once

#include <string_view>
#include <vector>

#include "ptx/variable.hpp"

namespace unstick::ptx {

/// What a cubin's symbol table says. Its instructions are never read.
struct CubinSymbols {
  std::vector<Variable> variables;
  bool uses_heap = false;
};

inline bool is_heap_call(std::string_view callee) {
  return callee == "malloc" || callee == "free" || callee == "__nv_aligned_device_malloc";
}

/// Throws `Malformed`.
CubinSymbols read_symbols(std::string_view cubin);

}  // namespace unstick::ptx
