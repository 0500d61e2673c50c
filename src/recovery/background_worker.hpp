#pragma once

#include <deque>

#include "driver/background_thread.hpp"
#include "recovery/successor.hpp"

namespace unstick::recovery {

/// One background thread does all of a switch that need not stop the program: the worker prepares the next
/// instance, and ends the instances that have been left.
///
/// A successor that has its contexts and kernels ahead of time is a spare. Under `--spare` it also follows
/// the program's mappings. With no option there is an unasked spare after a fault, which must never cost the
/// program an allocation. So it maps nothing, and so holds no memory that has been freed, and it is given up
/// until the next fault as soon as memory is short.
class BackgroundWorker {
 public:
  /// The program has made a context, or launched a kernel for the first time.
  void refresh_spare();

  /// A fault has been recovered from, and more may follow. Call before the switch's `ExclusiveScope` ends.
  void keep_spare_if_room();

  /// No further fault will be recovered from.
  void forgo_spare();

  /// The program has freed device memory, which a heap may be keeping. Other processes are soon to have that
  /// memory.
  void mark_freed();

  /// The successor as far as it has been prepared, or a new one. No other is prepared until `resume`. Throws
  /// `driver::Failure`.
  std::unique_ptr<Successor> take_successor();
  void resume();

  /// The instance is ended a little later, so that the program's first steps don't wait for the driver's
  /// locks.
  void retire(RetiredInstance retired);

  /// Has any retired instances ended now, and the spare let go of freed memory. False if there was neither.
  bool release_memory();

  /// Waits until an unasked spare's contexts have ended. False if there was none.
  bool end_unasked_spare();

  /// Both of those, for a call that has run out of memory.
  bool make_room();

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<decltype(driver::BackgroundThread::mutex)>;
  enum class Job { none, preparing, other };

  bool wants_spare() const;
  std::unique_ptr<Successor> pause();
  void wake();
  void run();
  bool work(Lock& lock, Job job, FunctionRef<bool()> step);
  void load(Lock& lock);
  void warm(Lock& lock);
  /// Ends its contexts at once. Unloading it needs the loader's lock, which a thread that is waiting for
  /// memory may hold.
  void give_up_spare(Lock& lock);
  /// A spare follows the program's memory by looking now and then, so that allocating needn't tell it.
  void look_at_spare(Lock& lock);
  void trim(Lock& lock);
  void end_first(Lock& lock, std::deque<RetiredInstance>& instances);

  std::atomic<bool> has_idle_memory_ = false;
  // The thread's mutex is for what follows, but the successor is the thread's alone while it is `preparing`.
  driver::BackgroundThread thread_;
  std::unique_ptr<Successor> successor_;
  std::deque<RetiredInstance> retired_;
  std::deque<RetiredInstance> to_unload_;  // Spares that have been given up.
  size_t unretired_ = 0;
  size_t waiting_for_memory_ = 0;
  uint64_t mapping_changes_ = 0;
  Job job_ = Job::none;
  Clock::time_point quiet_until_;
  Clock::time_point look_at_ = Clock::time_point::max();  // For an assert that the driver has not reported.
  Clock::time_point trim_at_ = Clock::time_point::max();
  Clock::time_point give_back_pages_at_ = Clock::time_point::max();
  bool has_spare_ = false;  // The successor may hold memory of the GPU.
  bool wants_unasked_spare_ = false;
  bool may_warm_ = false;
  bool is_paused_ = false;
  bool has_load_failed_ = false;  // Neither is tried again before the next switch.
  bool has_spare_failed_ = false;
};

}  // namespace unstick::recovery
