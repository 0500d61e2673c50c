#include "image/provenance.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "image/tokenizer.hpp"

namespace unstick::ptx {
namespace {

// These begin options that are about messages, debugging, linking or the number of registers.
constexpr std::array harmless_options{"-v",
                                      "--verbose",
                                      "-w",
                                      "--warn",
                                      "-W",
                                      "--disable-warnings",
                                      "-suppress",
                                      "--suppress",
                                      "-g",
                                      "--device-debug",
                                      "--dont-merge-basicblocks",
                                      "--return-at-end",
                                      "-lineinfo",
                                      "--generate-line-info",
                                      "--compile-only",
                                      "-maxrregcount",
                                      "--maxrregcount",
                                      "-O3",
                                      "-m64",
                                      "-split-compile",
                                      "--split-compile",
                                      "-ident"};

unsigned number_in(std::string_view text) {
  unsigned number = 0;
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

/// ptxas fuses a multiplication with an addition only if the PTX leaves its rounding open.
bool leaves_rounding_open(std::string_view text) {
  Tokenizer tokens(text);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    const bool is_real =
        token.find("f16") != token.npos || token.find(".f32") != token.npos || token.ends_with(".f64");
    if (token.starts_with("mul.") && is_real && token.find(".r") == token.npos) return true;
  }
  return false;
}

}  // namespace

bool may_assume_short_grid(std::string_view text) {
  Tokenizer tokens(text);
  std::string_view token = tokens.next();
  // A fat binary keeps only the line ends of the opening comment: four of LLVM's, and eight of nvcc's.
  const std::string_view opening = text.substr(0, token.empty() ? 0 : token.data() - text.data());
  if (opening.find("LLVM") != opening.npos || opening == "\n\n\n\n") return true;
  // No later toolkit than that of PTX 9.0 has been looked at.
  if (const std::string_view version = tokens.next();
      token != ".version" || (number_in(version) >= 9 && version != "9.0"))
    return true;
  token = tokens.next();
  return token != ".target" || number_in(tokens.next()) >= 100;
}

std::optional<std::string_view> option_that_matters(std::string_view options, std::string_view text) {
  while (!options.empty()) {
    const std::string_view word = options.substr(0, options.find(' '));
    options.remove_prefix(std::min(word.size() + 1, options.size()));
    // A word with no dash is the value of the option before it.
    if (!word.starts_with('-')) continue;
    const auto begins_it = [&](const char* each) { return word.starts_with(each); };
    if (std::any_of(harmless_options.begin(), harmless_options.end(), begins_it)) continue;
    if (!(begins_it("-fmad") || begins_it("--fmad")) || leaves_rounding_open(text)) return word;
  }
  return std::nullopt;
}

}  // namespace unstick::ptx
