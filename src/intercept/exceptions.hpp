#pragma once

#include <exception>

#include "driver/api.hpp"
#include "support/function_ref.hpp"

/// No exception may reach the program.
namespace unstick::intercept {

/// The error code for the exception that is being handled.
[[gnu::cold]] CUresult code_of_exception();

/// Turns what `body` throws into an error code.
CUresult caught(FunctionRef<CUresult()> body);

}  // namespace unstick::intercept
