#pragma once

#include "deadline/watcher.hpp"
#include "recovery/background_worker.hpp"
#include "recovery/damage.hpp"
#include "recovery/interrupts.hpp"
#include "recovery/shared_work.hpp"
#include "report/event.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::recovery {

class Handover;

enum class Restart { none, due, unannounced };

/// The process as a whole: whether its GPU works, when to switch instance, and what to tell the user. The one
/// `Runtime` also owns the background worker, and the watchers of deadlines, interrupts and shared work.
///
/// A switch has three causes: a sticky error (`recover`), the end of a context while the GPU is stuck
/// (`restart`), and a drill. Each runs one `Handover`, under a lock, so that threads which meet the same
/// fault share one recovery. If a recovery is declined or fails, the GPU is stuck, and the error stays as in
/// plain CUDA. A method that may switch must be called outside any call.
class Runtime final : deadline::Watcher::Process {
 public:
  /// A call to the instance of generation `seen` returned a sticky error. True if the call is worth making
  /// again.
  bool recover(driver::Generation seen, CUresult error) override;

  /// Whether a fault has been left sticky.
  bool is_stuck() const override { return stuck_ != CUDA_SUCCESS; }

  uint64_t recoveries() const { return recoveries_; }

  /// Why a fault would be left sticky, as far as that is known without asking the driver; empty if no reason
  /// is known.
  std::string known_reason_to_decline() const;

  /// The program has ended a context of a stuck instance: to get the GPU back, or because it is about to
  /// exit. If no context is left, the switch is put off until a call needs the GPU.
  void ask_for_restart();

  /// Makes that switch, if one is due and the process is not exiting. True if the GPU is not stuck
  /// afterwards.
  bool restart();

  /// The program has queued work. If a restart has made that possible, the user is told.
  void announce_restart();

  /// How many restarts have been tried. The count rises before the GPU stops being stuck.
  uint64_t restarts() const { return restarts_; }

  /// A recovery has turned out to be unsafe. From now on calls return `error`, as in plain CUDA.
  void give_up(CUresult error, const std::string& why);

  /// Rehearses a switch, if one is due.
  void drill_if_due();

  Restart pending_restart() const { return restart_.load(std::memory_order_acquire); }

  /// The error that stands in for the driver's own, after a switch that failed halfway.
  CUresult stranded_error() const { return stranded_.load(std::memory_order_relaxed); }

  /// Call both inside a `CallScope`. The second throws `driver::Failure` if no deadline can be kept.
  void add_context();
  void arm_deadline();

  BackgroundWorker worker;
  Interrupts interrupts;
  SharedWork shared_work;

 private:
  /// Runs one handover, and keeps how it ended.
  report::Event conclude(Handover& handover, CUresult error, FunctionRef<void()> steps);
  void become_stuck(CUresult error);

  std::vector<deadline::Running> running_launches() override;
  void read_symbols(const objects::CallStack& callers) override;
  bool make_room() override { return worker.make_room(); }

  deadline::Watcher watcher_{*this};
  Mutex<LockKind::switching> switch_mutex_;
  std::optional<DamageCheck> damage_check_;  // Under that lock.
  std::once_flag watches_exit_;
  std::atomic<CUresult> stuck_ = CUDA_SUCCESS;
  std::atomic<uint64_t> recoveries_ = 0;
  std::atomic<uint64_t> restarts_ = 0;
  std::atomic<uint64_t> good_waits_ = 0;
  std::atomic<bool> is_exiting_ = false;

  // Every call reads these, so they share no cache line with what is often written.
  alignas(64) std::atomic<CUresult> stranded_ = CUDA_SUCCESS;
  std::atomic<Restart> restart_ = Restart::none;
};

[[gnu::always_inline]] inline Runtime& runtime() { return immortal<Runtime>(); }

}  // namespace unstick::recovery
