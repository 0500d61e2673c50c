#pragma once

#include "report/event.hpp"

namespace unstick::diagnose::python_lines {

/// This thread's innermost line of Python that is the user's own: outside any installed package, or else
/// outside the frameworks. Null if there is none. The result lasts for good.
const report::Caller* current();

}  // namespace unstick::diagnose::python_lines
