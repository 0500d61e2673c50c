#pragma once

#include <unstick/unstick.h>

#include "driver/errors.hpp"
#include "report/journal.hpp"
#include "support/function_ref.hpp"

/// For defining a function of the C interface inside a namespace, where the header's visibility doesn't
/// reach.
#define UNSTICK_EXPORT extern "C" [[gnu::visibility("default")]]

/// How a function of the C interface fails.
namespace unstick::api {

struct Failure {
  unstick_status status;
  std::string message;
  report::journal::Entry event = nullptr;

  bool is_loss() const { return status == UNSTICK_FAULT || status == UNSTICK_TIMEOUT; }
};

Failure invalid(std::string message);

/// For an error of CUDA's. With no `event`, the failure is given the latest event that can be behind such an
/// error.
Failure failure_of(CUresult error, const std::string& what, report::journal::Entry event = nullptr);

/// Throws the `Failure` for `result`, unless that is a success.
void check(CUresult result, const char* what);

/// Keeps the failure for `unstick_error_message` and `unstick_error_event`.
unstick_status fail_with(Failure failure);

/// Runs the body of a public function, which may throw a `Failure`.
unstick_status at_boundary(FunctionRef<void()> body);

}  // namespace unstick::api
