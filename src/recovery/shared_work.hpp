#pragma once

#include "driver/background_thread.hpp"
#include "objects/memory/shared_event.hpp"

namespace unstick::recovery {

/// Follows the unfinished records of shared events, from one background thread.
///
/// A process whose kernel has faulted may make no call for a long time, so the thread notices the fault for
/// it, and marks its records as lost. A stream that waits for another process's lost record would wait for
/// ever, and to let it go on would run its work on lost results. So the thread then fires the kernel killer,
/// and that work is lost as after any fault.
class SharedWork {
 public:
  /// A stream of this process is to raise the record's word, or to wait for it. Call inside a `CallScope`.
  void follow(const objects::SharedRecord& record);

  /// No unfinished work of the current instance will run.
  void record_fault(CUresult error);

  /// Whether the instance of that generation was ended for another process's lost work.
  bool has_ended(driver::Generation generation) const { return last_ended_ == generation + 1; }

 private:
  void run();
  void look();

  driver::BackgroundThread thread_;
  std::vector<objects::SharedRecord> unfinished_;  // Under the thread's lock.
  std::atomic<driver::Generation> last_ended_ = 0;
};

}  // namespace unstick::recovery
