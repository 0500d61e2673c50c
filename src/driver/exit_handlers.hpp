#pragma once

#include <functional>

#include "support/function_ref.hpp"

/// Undocumented: `cuInit` registers exit handlers, after which the driver refuses every call. The latest
/// handler runs first, so a later instance would shut down before the destructors that the program has
/// registered in the meantime. A later instance's handlers are therefore put off until the first instance's
/// are due.
namespace unstick::driver::exit_handlers {

/// Once, when the first instance has been initialised.
void mark_first_instance();

/// The hook for a later instance's `__cxa_atexit`.
int add(void (*handler)(void*), void* argument, void* library);

/// Has `notice` called when the process exits, before any instance's own handlers. The latest is first.
void call_before(std::function<void()> notice);

/// Unloading an instance runs its handlers too, and that is not to be taken for an exit. Returns what
/// `unload` does, or false if handlers are waiting to run.
bool unloading(FunctionRef<bool()> unload);

}  // namespace unstick::driver::exit_handlers
