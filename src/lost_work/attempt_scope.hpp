#pragma once

#include <optional>

#include "objects/core/timeline.hpp"
#include "report/journal.hpp"

namespace unstick::lost_work {

/// While the scope lives, it answers for the work that its thread queues. If a fault takes that work, the
/// thread's waits fail and its further work is dropped, but no stream is marked. So the work can be done
/// again with no error for any other thread, and without this thread counting as having seen any other loss.
class AttemptScope {
 public:
  /// A call that failed, and without which the work can't be whole.
  struct CallError {
    const char* call;
    CUresult result;
    report::journal::Entry event;  ///< For a refused launch, or a shortage of memory.
  };

  /// The calling thread's innermost scope, or null.
  static AttemptScope* current() { return current_; }

  /// The error with which the current scope's work has been lost, or success.
  static CUresult current_loss() { return current_ != nullptr ? current_->loss() : CUDA_SUCCESS; }

  /// The calling thread's innermost scope whose work has been lost, or null.
  static const AttemptScope* innermost_lost();

  AttemptScope();
  AttemptScope(const AttemptScope&) = delete;
  AttemptScope& operator=(const AttemptScope&) = delete;
  ~AttemptScope();

  /// Only the scope's own thread calls these.
  void record_work(objects::Timeline& timeline, objects::Tick stamp);
  /// Work was dropped behind another's loss. The stream stays unfinished, so that a wait on it will fail.
  void mark_dropped(objects::Timeline& timeline, CUresult error);
  void record_loss(CUresult error, report::journal::Entry cause = nullptr);
  void record_call_error(CallError call_error);

  /// The streams on which no wait has covered the scope's work.
  std::vector<std::shared_ptr<objects::Timeline>> unfinished() const;

  CUresult loss() const { return loss_; }
  report::journal::Entry cause() const;

  /// The first call error.
  const std::optional<CallError>& call_error() const { return call_error_; }

  /// `record_fault` says that all unfinished work is lost, and `set_cause` then gives the report of that.
  /// Call both under an `ExclusiveScope`.
  static void record_fault(CUresult error);
  static void set_cause(const report::journal::Entry& event);

 private:
  struct Queued {
    std::shared_ptr<objects::Timeline> timeline;
    objects::Tick stamp;
  };

  static inline thread_local AttemptScope* current_ = nullptr;

  AttemptScope* const outer_ = current_;
  std::vector<Queued> queued_;  // The last on each stream. Changes only inside a `CallScope`.
  std::atomic<CUresult> loss_ = CUDA_SUCCESS;
  report::journal::Entry cause_;  // Under the lock of all attempt scopes.
  std::optional<CallError> call_error_;
};

}  // namespace unstick::lost_work
