#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "slicing/ptx/module.hpp"

/// What a kernel must not do if it is to run in slices, from a second module. Both throw `Unsliceable`.
namespace unstick::ptx {

/// `reached` is a kernel and all that it can reach.
void refuse_hazards(const Module& module, const std::vector<const Item*>& reached);

/// The second module has copies of the constants, so a pointer to one would go stale.
void refuse_stored_constants(std::string_view text, const std::vector<std::string>& constants);

}  // namespace unstick::ptx
