#include "objects/core/event.hpp"

#include "objects/core/captures.hpp"

namespace unstick::objects {

CUevent Event::rebuild() {
  const driver::ScopedContext scope(context_.driver_handle());
  CUevent made = nullptr;
  DRIVER(cuEventCreate).or_throw(&made, flags_);
  captures::rejoin(*this, made);
  return made;
}

}  // namespace unstick::objects
