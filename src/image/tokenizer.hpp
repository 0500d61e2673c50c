#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

namespace unstick::ptx {

/// Splits PTX into words (`ld.global.u32`, `%rd1`, `.entry`, `42`), quoted strings and single
/// punctuation marks. Tokens are views of the text; blanks and comments are skipped.
class Tokenizer {
 public:
  explicit Tokenizer(std::string_view text) : rest_(text) {}

  /// Empty at the end of the text.
  std::string_view next();

  /// The same, but throws `Malformed` at the end of the text.
  std::string_view required();

  std::string_view peek() const { return Tokenizer(*this).next(); }

  /// Takes the next token only if it is `token`.
  bool accept(std::string_view token);

  /// The text from the start of `first` to the end of the last token taken.
  std::string_view since(std::string_view first) const { return {first.data(), rest_.data()}; }

  std::string_view rest() const { return rest_; }

 private:
  void skip_blanks();
  std::string_view take(size_t size);

  std::string_view rest_;
};

/// Whether the token could name a register, a variable, a function or a label.
bool is_identifier(std::string_view token);

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> choices);

/// A word without its suffixes: `ld` of `ld.global.u32`, `%v` of `%v.x`, `.reg` of `.reg.pred`.
inline std::string_view stem(std::string_view word) { return word.substr(0, word.find('.', 1)); }

/// Whether the text has one of these directives or modifiers, alone or joined to others as in `.reg.pred`.
bool has_directive(std::string_view text, std::initializer_list<std::string_view> directives);

/// The value of a decimal, hexadecimal, octal or binary literal.
std::optional<uint64_t> integer_in(std::string_view token);

}  // namespace unstick::ptx
