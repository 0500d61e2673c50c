#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "slicing/ptx/unsliceable.hpp"

namespace unstick::ptx {

/// The last parameter of a sliced kernel. Both are in clusters, and each number is at most 2^31 - 1.
struct SliceParameter {
  std::array<uint32_t, 3> first;
  std::array<uint32_t, 3> grid;
};
static_assert(sizeof(SliceParameter) == 24);

/// Makes the kernel run any range of a launch's clusters, each of which sees its original place and grid.
/// A slice of n clusters is launched with the grid (n * cluster[0], cluster[1], cluster[2]), and its k-th
/// cluster stands for the one k places after `first`, x fastest. `cluster` is {1, 1, 1} for none.
///
/// If device functions read their place, the kernel gains up to 48 bytes of static shared memory.
/// Throws `Malformed` or `Unsliceable`.
std::string slice_kernel(std::string_view text, std::string_view kernel, std::array<unsigned, 3> cluster);

}  // namespace unstick::ptx
