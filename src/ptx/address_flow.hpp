#pragma once

#include <set>
#include <string>
#include <string_view>
#include <unordered_set>

#include "ptx/program.hpp"

namespace unstick::ptx {

using Names = std::set<std::string, std::less<>>;

/// Where the addresses that one routine starts from can end up. It errs on the side of "written".
struct AddressFlow {
  Names mentioned;  ///< The module's variables and functions that the routine names.
  Names written;    ///< Those that it may write through, or hands on to code that might.
  Names stored;     ///< Those whose address it may leave in memory that outlives the launch.
  std::set<size_t> written_parameters;
  bool stores_what_it_is_given = false;  ///< As a parameter, or as the result of a call.
  Names callees;
  bool calls_indirectly = false;
  bool is_kernel = false;
};

/// `symbols` are the names of the module's variables and functions.
AddressFlow trace_addresses(const Routine& routine, const std::unordered_set<std::string_view>& symbols);

}  // namespace unstick::ptx
