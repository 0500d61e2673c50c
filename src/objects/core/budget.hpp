#pragma once

#include <memory>

#include "driver/api.hpp"

/// How much of each device's memory `--memory-limit` still allows the program.
namespace unstick::objects::budget {

/// Memory is counted, and allocations are aligned, in these units.
constexpr size_t unit = 512;

/// The bytes are counted for as long as any copy of the charge lives.
using Charge = std::shared_ptr<void>;

/// Null if there is no limit. Throws `driver::Failure` if `size` would pass the limit.
Charge charge(CUdevice device, size_t size);

/// Each turns the driver's count of free or total bytes into what the program is to see.
size_t cap_free(CUdevice device, size_t free);
size_t cap_total(size_t total);

}  // namespace unstick::objects::budget
