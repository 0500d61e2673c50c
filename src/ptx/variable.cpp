#include "ptx/variable.hpp"

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace unstick::ptx {

bool is_known_read_only(const Variable& variable) {
  const std::string_view name = variable.name;
  const auto begins = [&](std::initializer_list<std::string_view> prefixes) {
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [&](auto prefix) { return name.starts_with(prefix); });
  };
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::any_of(parts.begin(), parts.end(), [&](auto part) { return name.find(part) != name.npos; });
  };

  if (variable.constant) return true;
  // String literals, __PRETTY_FUNCTION__, the maths library's tables, initialisers, virtual tables.
  if (begins({"$", "__unnamed_", "__cudart_", "__const_$", "_ZTV", "_ZTT", "_ZTC"})) return true;
  // Empty tag objects, such as thrust::device. The parts are mangled namespaces.
  if (variable.size == 1 && !variable.initialised) {
    return has({"4cuda3std", "6thrust", "3cub", "4cute", "18cooperative_groups", "4cuda3ptx"});
  }
  // cuFFT's pointers to its tables, which the host sets.
  if (name == "lut_sp" || name == "lut_dp") return true;
  // Tables of cuRAND, cuBLAS, cuDNN, libcu++, CUTLASS and PyTorch.
  return variable.initialised && has({"precalc_xorwow_", "mrg32k3aM", "6cublas8internal15deviceConstants",
                                      "3DSE", "_ZZN4cuda3std", "_ZZN7cutlass", "11kTailValues"});
}

}  // namespace unstick::ptx
