#pragma once

#include <optional>

#include "support/free_ranges.hpp"

/// The ranges that the program has from `cuMemAddressReserve`. The driver knows only the arena around them.
namespace unstick::objects::reservations {

/// Throws `driver::Failure`.
uint64_t make(size_t size, size_t alignment, uint64_t hint);
void end(Range range);
std::optional<Range> around(uint64_t address);

}  // namespace unstick::objects::reservations
