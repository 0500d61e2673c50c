#pragma once

#include "state/thread.hpp"

namespace unstick::state {

/// A stream that the program created, or one of the two kinds of default stream.
class Stream final : public Object<CUstream> {
 public:
  Stream(CUstream real, Context& context, unsigned flags, int priority);

  static bool is_default(Held<CUstream> held) {
    return address_of(held.value) <= address_of(CU_STREAM_PER_THREAD);
  }

  /// `per_thread` says what the null stream means to this call. Null for a stream that unstick doesn't track.
  static Stream* find(Held<CUstream> held, bool per_thread) {
    if (!is_default(held)) return registry<Stream>().find(held);
    Thread& thread = Thread::self();
    Context* context = thread.active_context();
    if (context == nullptr) return nullptr;
    const bool is_legacy = held.value == nullptr ? !per_thread : held.value == CU_STREAM_LEGACY;
    return is_legacy ? &context->legacy_stream() : &thread.default_stream(*context);
  }

  static CUstream real_for(Held<CUstream> held, bool per_thread) {
    Stream* stream = handles_differ() ? find(held, per_thread) : nullptr;
    if (stream == nullptr) return held.value;
    CUstream real = stream->real();  // Which gives a default stream its attributes back, too.
    return is_default(held) ? held.value : real;
  }

  Context& context() const { return context_; }
  int priority() const { return priority_; }
  const std::shared_ptr<Timeline>& timeline() const { return timeline_; }

  /// No more work will be queued on it.
  void close();

  Settings<CUstream> settings;
  StableId id;
  std::vector<CUgraphNode> capture_dependencies;  ///< As the program was last shown them.

 private:
  CUstream rebuild() override;

  Context& context_;
  const unsigned flags_;
  const int priority_;
  const std::shared_ptr<Timeline> timeline_;
};

/// The context whose code runs on a stream that unstick doesn't track: a green context shares its device's
/// primary one's. Null if there is none.
Context* context_of_code_on(CUstream untracked);

/// The same for the calling thread's current context, whether or not that is tracked.
inline Context* context_of_code() {
  Context* current = Thread::self().context();
  return current == nullptr || current->is_active() ? current : context_of_code_on(nullptr);
}

}  // namespace unstick::state
