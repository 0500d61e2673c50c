#pragma once

#include <string>
#include <string_view>

#include "image/tokenizer.hpp"

namespace unstick::ptx {

/// The tokens with one space after each, so that texts compare whatever their layout.
inline std::string spaced(std::string_view text) {
  std::string result;
  Tokenizer tokens(text);
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) result.append(token) += ' ';
  return result;
}

/// How often the text reads the hardware's own idea of the block's place or of the grid.
inline size_t raw_reads(std::string_view text) {
  size_t count = 0;
  Tokenizer tokens(text);
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (is_one_of(stem(token), {"%ctaid", "%nctaid", "%clusterid", "%nclusterid"})) ++count;
  }
  return count;
}

}  // namespace unstick::ptx
