#include "api/event_view.hpp"
#include "api/protection.hpp"
#include "driver/call_gate.hpp"
#include "recovery/runtime.hpp"

namespace unstick::api {

UNSTICK_EXPORT const unstick_event* unstick_last_event() {
  EventView& view = PerThread<EventView>::get();
  view.show(report::journal::latest());
  return view.get();
}

UNSTICK_EXPORT unstick_state unstick_health(uint64_t* recoveries) {
  // Read in the order in which a switch ends: the gate opens last.
  const bool is_switching = driver::is_gate_closed();
  if (recoveries != nullptr) *recoveries = recovery::runtime().recoveries();
  if (at_boundary([] { require_protection(); }) != UNSTICK_OK) return UNSTICK_STATE_UNPROTECTED;
  // A restart that is due is made by the next call that needs the GPU.
  if (recovery::runtime().pending_restart() != recovery::Restart::due && recovery::runtime().is_stuck())
    return UNSTICK_STATE_STUCK;
  return is_switching ? UNSTICK_STATE_RECOVERING : UNSTICK_STATE_READY;
}

UNSTICK_EXPORT const char* unstick_would_decline() {
  struct Text : std::string {};
  std::string& text = PerThread<Text>::get();
  text.clear();
  at_boundary([&] { text = recovery::runtime().known_reason_to_decline(); });
  return text.empty() ? nullptr : text.c_str();
}

}  // namespace unstick::api
