#pragma once

#include <optional>
#include <vector>

#include "driver/instance.hpp"
#include "support/free_ranges.hpp"

namespace unstick::recovery {

/// What is searched must be whole pieces of this size.
constexpr size_t filter_piece = 65536;

/// The pieces of `mapped` that hold an aligned 64-bit word whose value lies in `values`. A kernel finds them,
/// in that instance's current context. Nothing if the kernel can't be run, as when the GPU is full.
std::optional<std::vector<Range>> pieces_with_word_in(Range values, const std::vector<Range>& mapped,
                                                      const driver::Instance& instance);

}  // namespace unstick::recovery
