#pragma once

#include <vector>

#include "objects/code/constants.hpp"

namespace unstick::objects {

/// Lower values are far more often sizes, or pairs of them.
inline bool may_be_address(uint64_t word) { return word >= uint64_t{1} << 40 && word < uint64_t{1} << 47; }

/// The one buffer that `extra` may give in place of separate parameters.
std::string_view packed_in(void* const* extra);

/// Finds each argument of a launch, whether the program gave them one by one or in one buffer.
class GivenArguments {
 public:
  GivenArguments(const std::vector<Kernel::Parameter>& layout, void** parameters, void** extra)
      : layout_(layout), parameters_(parameters), packed_(parameters == nullptr ? packed_in(extra) : "") {}

  /// Null if the program left that argument out.
  void* at(size_t index) const {
    if (parameters_ != nullptr) return parameters_[index];
    const auto [offset, size] = layout_[index];
    return offset + size <= packed_.size() ? const_cast<char*>(packed_.data()) + offset : nullptr;
  }

 private:
  const std::vector<Kernel::Parameter>& layout_;
  void** const parameters_;
  const std::string_view packed_;
};

/// A launch's arguments, with any addresses of constants among them noted and brought up to date. Unless
/// there is such an address from an earlier instance, the arguments stay the caller's own.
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
  void repack(const Layout& layout, const GivenArguments& given);

  void** parameters_;
  void** extra_;
  std::vector<Correction> corrections_;
  std::vector<char> packed_;
  std::vector<void*> pointers_;
};

}  // namespace unstick::objects
