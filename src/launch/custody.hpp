#pragma once

#include <optional>

#include "report/journal.hpp"
#include "state/timeline.hpp"

namespace unstick::launch {

/// While it lives, the work that its thread queues is its own to answer for. If a fault takes that, the
/// thread's waits fail and its further work is dropped, but no stream is marked. So the work can be
/// done again with no other thread told, and without this one counting as told of anything else.
class Custody {
 public:
  /// A call that failed, and without which the work can't be whole.
  struct Complaint {
    const char* call;
    CUresult result;
    report::journal::Entry event;  ///< For a refused launch, or a shortage of memory.
  };

  /// The calling thread's innermost, or null.
  static Custody* current() { return current_; }

  /// The error with which that one's work has been lost, if it has.
  static CUresult current_loss() { return current_ != nullptr ? current_->loss() : CUDA_SUCCESS; }

  /// The innermost of the calling thread's whose work has been lost, or null.
  static const Custody* innermost_lost();

  Custody();
  Custody(const Custody&) = delete;
  Custody& operator=(const Custody&) = delete;
  ~Custody();

  /// These are for its own thread.
  void note_work(state::Timeline& timeline, state::Tick stamp);
  /// Work was dropped behind another's loss. The stream stays unfinished, so that a wait on it will tell.
  void note_dropped(state::Timeline& timeline, CUresult error);
  void note_loss(CUresult error, report::journal::Entry cause = nullptr);
  void note_complaint(Complaint complaint);

  /// The streams on which no wait has covered its work.
  std::vector<std::shared_ptr<state::Timeline>> unfinished() const;

  CUresult loss() const { return loss_; }
  report::journal::Entry cause() const;

  /// The first.
  const std::optional<Complaint>& complaint() const { return complaint_; }

  /// All unfinished work is lost, and then that is reported. Both need the door closed.
  static void note_fault(CUresult error);
  static void note_cause(const report::journal::Entry& event);

 private:
  struct Queued {
    std::shared_ptr<state::Timeline> timeline;
    state::Tick stamp;
  };

  static inline thread_local Custody* current_ = nullptr;

  Custody* const outer_ = current_;
  std::vector<Queued> queued_;  // The last on each stream. It changes only inside the door.
  std::atomic<CUresult> loss_ = CUDA_SUCCESS;
  report::journal::Entry cause_;  // Under the lock of all custodies.
  std::optional<Complaint> complaint_;
};

}  // namespace unstick::launch
