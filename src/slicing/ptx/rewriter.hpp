#pragma once

#include <string>
#include <string_view>

#include "slicing/ptx/module.hpp"
#include "support/bytes.hpp"

namespace unstick::ptx {

/// Copies text, with changes that are given in the order of their places. Places are views of the text.
class Rewriter {
 public:
  explicit Rewriter(std::string_view text) : rest_(text) {}

  void replace(std::string_view part, std::string_view replacement) {
    if (part.data() < rest_.data()) throw Malformed("parts of its PTX overlap");
    append({rest_.data(), part.data()});
    append(replacement);
    rest_ = {part.end(), rest_.end()};
  }

  void remove(std::string_view part) { replace(part, ""); }
  void insert_before(std::string_view part, std::string_view added) { replace(part.substr(0, 0), added); }
  void insert_after(std::string_view part, std::string_view added) {
    replace(part.substr(part.size()), added);
  }

  std::string finish() && {
    append(rest_);
    return std::move(result_);
  }

 private:
  void append(std::string_view text) {
    if (result_.size() + text.size() > largest_text) throw Malformed("its PTX would grow past 256 MiB");
    result_ += text;
  }

  std::string_view rest_;
  std::string result_;
};

}  // namespace unstick::ptx
