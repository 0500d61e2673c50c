#pragma once

#include "driver/api.hpp"
#include "report/event.hpp"

namespace unstick::objects {

/// Fills in what is free, and what the program holds, of the kind of memory that has run short.
void take_inventory(CUdevice device, report::Shortage& shortage);

}  // namespace unstick::objects
