#pragma once

#include "driver/loaded_code.hpp"

/// Private to XLA, which JAX runs on. XLA learns that work has ended from host functions. If a wait on one of
/// its streams fails, XLA fails the host functions that are pending, and refuses any more on that stream for
/// good. So XLA's waits must not fail, and unstick has to fail the pending ones. Each is a node that holds
/// two callbacks: if the first returns an error, the node gives the error to the second, which puts it in the
/// results.
namespace unstick::driver::xla {

bool is_plugin(const LoadedObject& object);

/// With this many operations unfinished, XLA holds a thread up after the thread has found the next
/// operation's inputs good.
constexpr size_t most_in_flight = 32;

enum class Callback {
  not_xla,
  unknown,  ///< XLA's, but not laid out as unstick expects.
  silent,   ///< XLA's, with nobody to give an error to.
  reporting,
};

/// For a host function that has not run.
Callback examine(void (*function)(void*), void* data, const LoadedCode& code);

/// Has a `silent` or `reporting` host function fail in place of doing its work.
void make_fail(void* data);

}  // namespace unstick::driver::xla
