#pragma once

#include <string>
#include <string_view>

#include "report/event.hpp"

/// Names and numbers, as people read them.
namespace unstick::report {

/// `text` with control characters escaped, so that it stays on its line and can't drive a terminal.
std::string printable(std::string_view text);

/// A C++ symbol as its author wrote it; any other name unchanged.
std::string demangled(const std::string& symbol);

/// "16x16"
std::string in_words(const Shape& size);

/// "1.5 GiB"
std::string in_units(uint64_t bytes);

/// "65,536"
std::string with_commas(uint64_t number);

}  // namespace unstick::report
