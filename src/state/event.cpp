#include "state/event.hpp"

#include "state/captures.hpp"

namespace unstick::state {

CUevent Event::rebuild() {
  const driver::ScopedContext scope(context_.real());
  CUevent made = nullptr;
  DRIVER(cuEventCreate).or_throw(&made, flags_);
  captures::rejoin(*this, made);
  return made;
}

}  // namespace unstick::state
