#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/address_flow.hpp"
#include "ptx/variable.hpp"

namespace unstick::ptx {

/// What running a kernel can leave behind that loading its module again would lose.
struct Effects {
  Names written;  ///< Variables.
  Names stored;   ///< Variables and functions, whose addresses won't be the same.
  bool uses_heap = false;
  bool guessed = false;  ///< There is no PTX to read, so these are all that the module might do.
};

/// Answers questions about one module on one GPU. It reads the PTX only if the cubin's symbols leave
/// a doubt, which for library code they seldom do. Any member may throw `Malformed`.
class ModuleFacts {
 public:
  /// The module's image, then any that were linked into it. They must outlive this object.
  ModuleFacts(std::vector<std::string_view> images, unsigned architecture);

  const std::vector<Variable>& variables() const { return variables_; }
  const Variable* variable(std::string_view name) const;

  Effects effects_of(std::string_view kernel);

  /// Whether copying the written variables carries all of these effects.
  bool are_plain_data(const Effects& effects) const;

  bool may_write_through(std::string_view kernel, size_t parameter);

 private:
  void read_ptx();
  Effects anything_possible() const;
  void add_effects(const AddressFlow& flow, Effects& effects) const;

  std::vector<std::string_view> images_;
  unsigned architecture_;
  std::vector<Variable> variables_;
  bool has_cubin_ = false;
  bool may_use_heap_ = false;
  std::optional<std::multimap<std::string, AddressFlow, std::less<>>> flows_;
};

}  // namespace unstick::ptx
