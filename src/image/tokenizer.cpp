#include "image/tokenizer.hpp"

#include <algorithm>
#include <charconv>

#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

bool starts_identifier(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_' ||
         letter == '$' || letter == '%';
}

bool is_word_part(char letter) {
  return starts_identifier(letter) || (letter >= '0' && letter <= '9') || letter == '.';
}

}  // namespace

std::string_view Tokenizer::next() {
  skip_blanks();
  if (rest_.empty()) return {};
  size_t size = 0;
  if (rest_.front() == '"') {
    for (size = 1; size < rest_.size() && rest_[size] != '"';) size += rest_[size] == '\\' ? 2 : 1;
    return take(size + 1);
  }
  while (size < rest_.size()) {
    if (is_word_part(rest_[size]) && (size == 0 || rest_[size] != '%')) {
      ++size;
    } else if (size > 0 && rest_.substr(size, 2) == "::") {  // As in `.shared::cta`.
      size += 2;
    } else {
      break;
    }
  }
  return take(std::max<size_t>(size, 1));
}

std::string_view Tokenizer::required() {
  const std::string_view token = next();
  if (token.empty()) throw Malformed("its PTX ends in the middle of a statement");
  return token;
}

bool Tokenizer::accept(std::string_view token) {
  Tokenizer ahead = *this;
  if (ahead.next() != token) return false;
  *this = ahead;
  return true;
}

void Tokenizer::skip_blanks() {
  while (!rest_.empty()) {
    if (static_cast<unsigned char>(rest_.front()) <= ' ') {
      take(1);
    } else if (rest_.starts_with("//") || rest_.starts_with('#')) {  // ptxas takes `#line`, and no macros.
      take(rest_.find('\n'));
    } else if (rest_.starts_with("/*")) {
      take(rest_.find("*/", 2));
      take(2);
    } else {
      return;
    }
  }
}

std::string_view Tokenizer::take(size_t size) {
  const std::string_view token = rest_.substr(0, size);
  rest_.remove_prefix(token.size());
  return token;
}

bool is_identifier(std::string_view token) { return !token.empty() && starts_identifier(token.front()); }

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), token) != choices.end();
}

bool has_directive(std::string_view text, std::initializer_list<std::string_view> directives) {
  Tokenizer tokens(text);
  for (std::string_view word = tokens.next(); !word.empty(); word = tokens.next()) {
    if (word.starts_with('"')) continue;
    for (; !word.empty(); word.remove_prefix(stem(word).size())) {
      if (is_one_of(stem(word), directives)) return true;
    }
  }
  return false;
}

std::optional<uint64_t> integer_in(std::string_view token) {
  if (token.ends_with('U')) token.remove_suffix(1);
  int base = token.starts_with('0') ? 8 : 10;
  if (is_one_of(token.substr(0, 2), {"0x", "0X"})) base = 16;
  if (is_one_of(token.substr(0, 2), {"0b", "0B"})) base = 2;
  if (base == 16 || base == 2) token.remove_prefix(2);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(token.begin(), token.end(), value, base);
  return error == std::errc() && end == token.end() ? std::optional(value) : std::nullopt;
}

}  // namespace unstick::ptx
