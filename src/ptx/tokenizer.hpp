#pragma once

#include <string_view>

namespace unstick::ptx {

/// Splits PTX into words (`ld.global.u32`, `%rd1`, `.entry`, `42`), quoted strings and single
/// punctuation marks. Tokens are views of the text; blanks and comments are skipped.
class Tokenizer {
 public:
  explicit Tokenizer(std::string_view text) : rest_(text) {}

  /// Empty at the end of the text.
  std::string_view next();

  /// Skips what is left of the line, for the directives that end there and not at a semicolon.
  void skip_line();

 private:
  void skip_blanks();
  std::string_view take(size_t size);

  std::string_view rest_;
};

/// Whether the token could name a register, a variable, a function or a label.
bool is_identifier(std::string_view token);

}  // namespace unstick::ptx
