#pragma once

#include <optional>
#include <string_view>

/// What the making of some PTX means for compiling it again.
namespace unstick::ptx {

/// Whether the PTX's compiler may have relied on a grid's y and z fitting in 16 bits, which leaves no trace.
/// LLVM does, and nvcc does for sm_100 and later.
bool may_assume_short_grid(std::string_view text);

/// The first of these options of ptxas that may have given `text` other results than it would have without.
std::optional<std::string_view> option_that_matters(std::string_view options, std::string_view text);

}  // namespace unstick::ptx
