#pragma once

#include <string>
#include <string_view>

#include "report/event.hpp"

namespace unstick::report {

/// One line of the report file, with its newline.
std::string to_json_line(const Event& event);

/// The paragraph for stderr.
std::string to_paragraph(const Event& event);

/// `text` with control characters escaped, so that it stays on its line and can't drive a terminal.
std::string printable(std::string_view text);

/// A C++ symbol as its author wrote it; any other name unchanged.
std::string demangled(const std::string& symbol);

}  // namespace unstick::report
