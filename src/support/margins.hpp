#pragma once

#include <algorithm>
#include <cstddef>

namespace unstick {

/// The unmapped addresses on each side of a slab of device memory, while addresses are plentiful. An access
/// that is farther off counts as wild. Wild offsets are often powers of two, and with a factor of 3 here
/// those fall far from any other slab.
constexpr size_t margin_for(size_t slab) {
  return 3 * std::clamp(4 * slab, size_t{1} << 29, size_t{1} << 34);
}

}  // namespace unstick
