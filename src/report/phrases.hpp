#pragma once

#include "report/event.hpp"

/// The parts of a paragraph that a report and a replay share.
namespace unstick::report {

/// One line of a paragraph, whose text can't drive a terminal.
std::string row(std::string_view label, std::string_view text);

std::string counted(uint64_t count, std::string_view one, std::string_view many);
std::string in_time(double milliseconds);
std::string in_brackets(const Shape& index);

/// A demangled name, without its template and parameter lists.
std::string shortened(const std::string& name);

std::string argument_of(const Evidence& evidence);
std::string describe(const std::string& kernel, const Shape& grid, const Shape& block);
std::string describe(const Buffer& buffer);
std::string describe(const Assertion& failed);
const char* describe(Cause cause);

/// `argument` is the one that points into the buffer beside the access, or null.
std::string describe(const Access& access, const Evidence* argument);

}  // namespace unstick::report
