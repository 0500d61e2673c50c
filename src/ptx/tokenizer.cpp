#include "ptx/tokenizer.hpp"

#include <algorithm>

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
    if (is_word_part(rest_[size])) {
      ++size;
    } else if (size > 0 && rest_.substr(size, 2) == "::") {  // As in `.shared::cta`.
      size += 2;
    } else {
      break;
    }
  }
  return take(std::max<size_t>(size, 1));
}

void Tokenizer::skip_line() { take(rest_.find('\n')); }

void Tokenizer::skip_blanks() {
  while (!rest_.empty()) {
    if (static_cast<unsigned char>(rest_.front()) <= ' ') {
      take(1);
    } else if (rest_.starts_with("//")) {
      skip_line();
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

}  // namespace unstick::ptx
