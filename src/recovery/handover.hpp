#pragma once

#include "deadline/stopwatch.hpp"
#include "diagnose/candidates.hpp"
#include "driver/call_gate.hpp"
#include "objects/core/recovery_blocker.hpp"
#include "recovery/damage.hpp"
#include "recovery/losses.hpp"
#include "recovery/switch.hpp"
#include "report/deadlock.hpp"
#include "report/event.hpp"

namespace unstick::recovery {

/// Empty if one more recovery is allowed.
std::string why_no_more(uint64_t recoveries_so_far);

/// One try at a switch, which holds an `ExclusiveScope` for as long as it lives. Each of the three methods
/// fills in `event`, and throws the reason if the switch is not made.
class Handover {
 public:
  /// `stranded` is the error that stands in for the driver's own, if any. `damage_check` lasts from an
  /// illegal access until a switch is made, since some buffers outlive a reset.
  Handover(std::string name, BackgroundWorker& worker, std::atomic<CUresult>& stranded,
           std::optional<DamageCheck>& damage_check)
      : worker_(worker),
        stranded_(stranded),
        damage_check_(damage_check),
        loader_watch_(report::end_on_deadlock(std::move(name))) {}

  /// `overrun` is set if the error is a deadline's.
  void after_fault(CUresult error, const std::optional<deadline::Overrun>& overrun,
                   uint64_t recoveries_so_far);
  void after_reset(CUresult error);
  void as_drill();

  report::Event event;

 private:
  void wait_for_other_threads(std::chrono::seconds patience) const;
  void check_blockers(const objects::RecoveryBlockers& blockers, bool may_reset);
  void examine(CUresult error, diagnose::Candidates& candidates);
  void stop_without_recovering(const objects::RecoveryBlockers& blockers);
  void capture(const Reader& reader);
  void check_damage(const Reader& reader);
  void finish(CUresult error, const Losses* losses);

  BackgroundWorker& worker_;
  std::atomic<CUresult>& stranded_;
  std::optional<DamageCheck>& damage_check_;
  std::optional<diagnose::Candidates> to_capture_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const LoaderWatch loader_watch_;
  const driver::ExclusiveScope exclusive_;
};

}  // namespace unstick::recovery
