#pragma once

#include <atomic>
#include <chrono>

#include "support/function_ref.hpp"
#include "support/per_thread.hpp"

/// The call gate keeps threads out of the driver during a switch.
///
/// Each of the program's calls runs inside a `CallScope`, which sets a flag of the calling thread's own and
/// takes no lock. A switch runs under an `ExclusiveScope`, which closes the gate: new calls then block, and
/// `wait_until_empty` waits for those that are under way. So the current instance never changes during a
/// call, and a switch can use the program's objects without racing against one.
///
/// Call scopes nest. A thread must be outside any call to begin a switch.
namespace unstick::driver {

namespace detail {

inline std::atomic<bool> is_closed = false;

struct GateThread {
  GateThread();
  GateThread(const GateThread&) = delete;
  GateThread& operator=(const GateThread&) = delete;
  ~GateThread();

  /// The closing thread must see `inside` set before this thread reads `is_closed`. Where membarrier(2) lets
  /// the closing thread force that order, each call is spared a fence, which costs more than all the rest of
  /// a `CallScope`.
  void step_in() {
    calls.store(calls.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    if (needs_fence) [[unlikely]] {
      inside = true;
    } else {
      inside.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
  }

  void wait_outside();

  alignas(64) std::atomic<bool> inside = false;
  std::atomic<uint64_t> calls = 0;
  int depth = 0;  // The driver calls back into the program, and the program into the driver again.
  bool needs_fence = true;
  bool holds_up_main = false;
};

}  // namespace detail

/// One call through the gate. While the scope lives, the current instance stays current.
class CallScope {
 public:
  CallScope() {
    if (thread_.depth++ > 0) return;
    thread_.step_in();
    if (detail::is_closed) [[unlikely]] {
      thread_.wait_outside();
    }
  }

  /// The scope is good only if the gate is then seen to be open.
  struct WithoutWaiting {};
  explicit CallScope(WithoutWaiting) {
    if (thread_.depth++ == 0) thread_.step_in();
  }

  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() {
    if (--thread_.depth == 0) thread_.inside.store(false, std::memory_order_release);
  }

  bool is_nested() const { return thread_.depth > 1; }

 private:
  detail::GateThread& thread_ = PerThread<detail::GateThread>::get();
};

/// For a thread that the switch may be waiting for, and that must not block. False if the gate is closed.
bool run_if_gate_open(FunctionRef<void()> body);

inline bool is_gate_closed() { return detail::is_closed; }

/// Stands for one call that the main thread is in, or else a thread that works for another. 0 if there is
/// none.
uint64_t call_holding_up_main_thread();

/// Whether the calling thread is in the middle of another call, or of a switch.
inline bool is_in_call() { return PerThread<detail::GateThread>::get().depth > 0; }
inline bool is_in_nested_call() { return PerThread<detail::GateThread>::get().depth > 1; }

/// Closes the gate. Only one thread at a time may have this scope, and must make it outside any call. That
/// thread's own calls still pass.
class ExclusiveScope {
 public:
  ExclusiveScope();
  ExclusiveScope(const ExclusiveScope&) = delete;
  ExclusiveScope& operator=(const ExclusiveScope&) = delete;
  ~ExclusiveScope();

  /// False if another thread is still in a call at the end of `patience`.
  bool wait_until_empty(std::chrono::seconds patience) const;

 private:
  detail::GateThread& owner_ = PerThread<detail::GateThread>::get();
};

}  // namespace unstick::driver
