#pragma once

#include <chrono>

#include "driver/background_thread.hpp"

namespace unstick::recovery {

/// Lets Ctrl-C end a spinning kernel in a Python program, from one background thread.
///
/// Python only notes a signal, and acts on it between instructions, so a thread that waits for the GPU never
/// does. Nor does it tell another thread. So while the main thread is in one long call, and only then, this
/// thread counts SIGINT on its way to Python's handler. If the GPU then makes no progress and stays busy, it
/// fires the kernel killer, and the call returns. If the program has a handler of its own, that takes a
/// second SIGINT.
class Interrupts {
 public:
  /// The program has made a context. Does nothing unless it has an interpreter.
  void watch();

  /// While this is set, a long call is treated as if SIGINT had come during it.
  void set_pending(bool is_pending) { is_pending_ = is_pending; }

 private:
  using Clock = std::chrono::steady_clock;

  void run();
  void follow(uint64_t call);

  driver::BackgroundThread thread_;
  std::atomic<bool> is_pending_ = false;
};

}  // namespace unstick::recovery
