#pragma once

#include <optional>

#include "objects/core/timeline.hpp"
#include "report/journal.hpp"

namespace unstick::lost_work {

/// While it lives, the work that its thread queues is its own to answer for. If a fault takes that, the
/// thread's waits fail and its further work is dropped, but no stream is marked. So the work can be
/// done again with no other thread told, and without this one counting as told of anything else.
class AttemptScope {
 public:
  /// A call that failed, and without which the work can't be whole.
  struct CallError {
    const char* call;
    CUresult result;
    report::journal::Entry event;  ///< For a refused launch, or a shortage of memory.
  };

  /// The calling thread's innermost, or null.
  static AttemptScope* current() { return current_; }

  /// The error with which that one's work has been lost, if it has.
  static CUresult current_loss() { return current_ != nullptr ? current_->loss() : CUDA_SUCCESS; }

  /// The innermost of the calling thread's whose work has been lost, or null.
  static const AttemptScope* innermost_lost();

  AttemptScope();
  AttemptScope(const AttemptScope&) = delete;
  AttemptScope& operator=(const AttemptScope&) = delete;
  ~AttemptScope();

  /// These are for its own thread.
  void record_work(objects::Timeline& timeline, objects::Tick stamp);
  /// Work was dropped behind another's loss. The stream stays unfinished, so that a wait on it will tell.
  void mark_dropped(objects::Timeline& timeline, CUresult error);
  void record_loss(CUresult error, report::journal::Entry cause = nullptr);
  void record_call_error(CallError call_error);

  /// The streams on which no wait has covered its work.
  std::vector<std::shared_ptr<objects::Timeline>> unfinished() const;

  CUresult loss() const { return loss_; }
  report::journal::Entry cause() const;

  /// The first.
  const std::optional<CallError>& call_error() const { return call_error_; }

  /// All unfinished work is lost, and then that is reported. Both need the door closed.
  static void record_fault(CUresult error);
  static void set_cause(const report::journal::Entry& event);

 private:
  struct Queued {
    std::shared_ptr<objects::Timeline> timeline;
    objects::Tick stamp;
  };

  static inline thread_local AttemptScope* current_ = nullptr;

  AttemptScope* const outer_ = current_;
  std::vector<Queued> queued_;  // The last on each stream. It changes only inside the door.
  std::atomic<CUresult> loss_ = CUDA_SUCCESS;
  report::journal::Entry cause_;  // Under the lock of all custodies.
  std::optional<CallError> call_error_;
};

}  // namespace unstick::lost_work
