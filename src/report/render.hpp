#pragma once

#include <string>

#include "report/event.hpp"
#include "report/words.hpp"

namespace unstick::report {

/// "launch_refused"
const char* name_of(Event::Kind kind);

/// One line of the report file, with its newline.
std::string to_json_line(const Event& event);

/// The paragraph for stderr.
std::string to_paragraph(const Event& event);

/// A refusal or a shortage in a few words, with its count.
std::string to_summary(const Event& event);

/// A fault or a deadline and its kernel, for an error's message.
std::string to_clause(const Event& loss);

}  // namespace unstick::report
