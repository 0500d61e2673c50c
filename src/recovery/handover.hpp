#pragma once

#include "recovery/door.hpp"
#include "recovery/losses.hpp"
#include "recovery/switch.hpp"
#include "report/event.hpp"
#include "state/obstacle.hpp"

namespace unstick::recovery {

/// The reasons for which a recovery is declined. The second is empty if one more is allowed.
std::string as_reason(const state::Obstacles& obstacles);
std::string why_no_more(uint64_t recoveries_so_far);

/// One try at a switch, with the door closed for as long as it lives. Each way to begin it fills in
/// `event`, and throws the reason if it does not succeed.
class Handover {
 public:
  void after_fault(CUresult error, uint64_t recoveries_so_far);
  void after_reset(CUresult error);
  void as_drill();

  report::Event event;

 private:
  void wait_for_other_threads(std::chrono::seconds patience) const;
  void check_obstacles(const state::Obstacles& obstacles, bool may_reset);
  void stop_without_recovering(const state::Obstacles& obstacles);
  void finish(CUresult error, const Losses* losses);

  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const ClosedDoor door_;
};

}  // namespace unstick::recovery
