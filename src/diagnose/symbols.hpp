#pragma once

#include "objects/core/launch_log.hpp"
#include "report/event.hpp"

namespace unstick::diagnose {

/// The innermost frame that is the user's: not of NVIDIA's libraries, nor of what nvcc writes for `<<<>>>`.
/// `kernel` is as the driver names it. The first call for each library reads its symbols, which may take a
/// while.
std::optional<report::Caller> find_caller(const objects::CallStack& stack, const std::string& kernel);

/// Whether the stack passes through one of NVIDIA's libraries of kernels. A library that is linked statically
/// is seen only `by_symbols`.
bool is_in_library(const objects::CallStack& stack, bool by_symbols);

/// Whether a kernel's name begins with the name of such a library, or is in its namespace.
bool is_named_for_library(const std::string& kernel);

}  // namespace unstick::diagnose
