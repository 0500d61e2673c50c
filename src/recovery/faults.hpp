#pragma once

#include "driver/api.hpp"

/// Whether the current instance has faulted.
namespace unstick::recovery {

/// Some calls return a sticky error's code about themselves alone, and some private ones return no error code
/// at all. So this asks each context.
CUresult sticky_error();

/// True also if there is no context to ask.
bool is_faulted();

/// After a switch, the driver has been seen to print a failed assert and never fail a call for it, so that
/// waits hung. If it has been silent for some seconds, this has the kernel killer fault the instance. Call
/// outside any call. Throws `driver::Failure`.
void force_unreported_assert();

}  // namespace unstick::recovery
