#pragma once

#include <span>

namespace unstick::intercept {

/// One row of `calls.def`, as the program sees it.
struct Export {
  const char* name;
  const void* entry;
};

std::span<const Export> all_exports();

}  // namespace unstick::intercept
