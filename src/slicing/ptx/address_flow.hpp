#pragma once

#include <set>
#include <string>
#include <string_view>
#include <unordered_set>

#include "slicing/ptx/routines.hpp"

namespace unstick::ptx {

using Names = std::set<std::string, std::less<>>;

/// Where the addresses that one routine starts from can end up. The analysis errs on the side of "stored".
struct AddressFlow {
  Names handed_on;  ///< The symbols whose address the routine may give to a function.
  Names stored;     ///< Symbols whose address the routine may leave in memory that outlives the launch.
  bool stores_what_it_is_given = false;  ///< As a parameter, or as the result of a call.
};

/// `symbols` are the names to follow.
AddressFlow trace_addresses(const Routine& routine, const std::unordered_set<std::string_view>& symbols);

}  // namespace unstick::ptx
