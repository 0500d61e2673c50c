#pragma once

#include <chrono>
#include <span>
#include <string>

#include "support/function_ref.hpp"

/// Runs Python code in the program's own interpreter, through CPython's C interface.
namespace unstick::driver::python_calls {

/// Finds the interpreter's functions, which needs the loader's lock. Otherwise the first of the calls below
/// does so.
void look_up();

/// Whether the program has an interpreter that has started and is not ending.
bool is_running();

/// Whether this thread holds the interpreter's lock.
bool has_lock();

/// The file of the extension that has called with the interpreter's lock held, if Python has other threads.
/// Otherwise, or if that is PyTorch itself, empty. An extension may hold a lock of its own too, so that if
/// the interpreter's is given up, another thread can take it, enter the extension, and never give it back.
std::string extension_with_lock();

/// Runs `body` without the interpreter's lock, if this thread holds that. A library's constructor keeps it,
/// since the next holder might import a module, and wait for the loader.
void without_lock(FunctionRef<void()> body);

struct Module {
  const char* name;
  const char* source;
};

/// Loads those of `modules` that are not loaded yet, and evaluates `expression` in the last. Returns its
/// value as text. Throws `std::runtime_error` for an exception, if there is no answer within `patience`, or
/// in a library's constructor, since the code may need the loader's lock.
///
/// The code runs on a new thread, so that it meets none of the caller's own state: its pending exception,
/// signals, tracing, and PyTorch's modes. Call this inside `without_lock`.
std::string evaluate(std::span<const Module> modules, std::string expression, std::chrono::seconds patience);

/// Both need the interpreter's lock. The first adds the code of the caller's frames to a list, and the second
/// gives that away; or null, with an exception set.
void keep_code_of_stack();
void* take_kept_code();

/// A new list of the objects in `list` whose type is among `types`, which are sorted; or null, with an
/// exception set. The caller holds the interpreter's lock.
void* select_by_type(void* list, std::span<void* const> types);

/// The collector is off during an evaluation, which would never end in a child.
void after_fork();

/// Whether the calling thread is one that `evaluate` has started.
bool is_evaluating();

}  // namespace unstick::driver::python_calls
