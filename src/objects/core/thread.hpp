#pragma once

#include <optional>
#include <vector>

#include "objects/core/context.hpp"

namespace unstick::objects {

/// What the driver keeps for each thread.
class Thread {
 public:
  static Thread& self() { return PerThread<Thread>::get(); }

  Thread() = default;
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  /// Gives a new instance the thread's context stack and capture mode. Throws `driver::Failure`.
  void catch_up() {
    if (!has_caught_up()) [[unlikely]] {
      replay();
    }
  }
  bool has_caught_up() const { return generation_ == driver::generation(); }

  Context* context() const { return stack_.empty() ? nullptr : stack_.back(); }

  /// The current context, if it can own things that unstick carries.
  [[gnu::always_inline]] Context* active_context() const {
    return context() != nullptr && context()->is_active() ? context() : nullptr;
  }

  void push(Context& context) {
    stack_.push_back(&context);
    context.enter_stack();
  }
  void pop() {
    if (stack_.empty()) return;
    stack_.back()->leave_stack();
    stack_.pop_back();
  }

  void set_capture_mode(CUstreamCaptureMode mode) { capture_mode_ = mode; }

  Stream& default_stream(Context& context);

 private:
  struct DefaultStream {
    std::shared_ptr<Stream> stream;
    uint64_t lifetime;  ///< The context's.
  };

  void replay();

  driver::Generation generation_ = driver::generation();
  std::vector<Context*> stack_;
  std::optional<CUstreamCaptureMode> capture_mode_;
  std::vector<DefaultStream> default_streams_;
};

/// Makes a context current for a while, unless it is current already.
class InContext {
 public:
  explicit InContext(Context& context) : has_pushed_(Thread::self().context() != &context) {
    if (has_pushed_) DRIVER(cuCtxPushCurrent_v2).or_throw(context.driver_handle());
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    if (CUcontext popped = nullptr; has_pushed_) DRIVER(cuCtxPopCurrent_v2)(&popped);
  }

 private:
  const bool has_pushed_;
};

/// `per_thread` says what the null stream means to this call. Null for a stream that unstick doesn't track.
[[gnu::always_inline]] inline Stream* find_stream(AppHandle<CUstream> app_side, bool per_thread) {
  if (!Stream::is_default(app_side)) return registry<Stream>().find(app_side);
  Thread& thread = Thread::self();
  Context* context = thread.active_context();
  if (context == nullptr) return nullptr;
  const bool is_legacy = app_side.value == nullptr ? !per_thread : app_side.value == CU_STREAM_LEGACY;
  return is_legacy ? &context->legacy_stream() : &thread.default_stream(*context);
}

inline CUstream driver_stream(AppHandle<CUstream> app_side, bool per_thread) {
  Stream* stream = handles_differ() ? find_stream(app_side, per_thread) : nullptr;
  if (stream == nullptr) return app_side.value;
  CUstream driver_side = stream->driver_handle();  // Which gives a default stream its attributes back, too.
  return Stream::is_default(app_side) ? app_side.value : driver_side;
}

/// The context whose code runs on a stream that unstick doesn't track: a green context shares its device's
/// primary context's code. Null if there is none.
Context* context_of_code_on(CUstream untracked);

/// The same for the calling thread's current context, whether or not that is tracked.
inline Context* context_of_code() {
  Context* current = Thread::self().context();
  return current == nullptr || current->is_active() ? current : context_of_code_on(nullptr);
}

}  // namespace unstick::objects
