#pragma once

#include "objects/core/context.hpp"

namespace unstick::objects {

class SharedEvent;

/// A rebuilt event has never been recorded, so waits on it succeed unless it is marked.
class Event final : public Object<CUevent> {
 public:
  Event(CUevent driver_side, Context& context, unsigned flags)
      : Object(driver_side), context_(context), flags_(flags) {}

  Context& context() const { return context_; }

  bool is_timed() const { return (flags_ & CU_EVENT_DISABLE_TIMING) == 0; }

  EventProgress progress;
  std::shared_ptr<SharedEvent> shared;  ///< Set as the event is made, if other processes may open it.

 private:
  CUevent rebuild() override;

  Context& context_;
  const unsigned flags_;
};

}  // namespace unstick::objects
