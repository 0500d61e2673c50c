#pragma once

#include <vector>

#include "state/constants.hpp"

namespace unstick::state {

/// The one buffer that `extra` may give in place of separate parameters.
std::string_view packed_in(void* const* extra);

/// A launch's arguments, with any addresses of constants among them noted and brought up to date.
/// Unless there is such an address from an earlier instance, they stay the caller's own.
class Arguments {
 public:
  Arguments(Function* function, void** parameters, void** extra) : parameters_(parameters), extra_(extra) {
    if (function != nullptr && constants::any()) examine(*function);
  }
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  void** parameters() const { return parameters_; }
  void** extra() const { return extra_; }

 private:
  struct Correction {
    size_t offset;
    uint64_t address;
  };
  using Layout = std::vector<Kernel::Parameter>;

  void examine(Function& function);
  void scan(const void* value, Kernel::Parameter parameter);
  void repack(const Layout& layout, FunctionRef<const void*(size_t)> value_of);

  void** parameters_;
  void** extra_;
  std::vector<Correction> corrections_;
  std::vector<char> packed_;
  std::vector<void*> pointers_;
};

}  // namespace unstick::state
