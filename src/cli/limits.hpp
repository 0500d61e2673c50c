#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "cli/devices.hpp"
#include "cli/driver.hpp"

/// `unstick limits`.
namespace unstick::cli {

/// The driver says whether there is a watchdog, but not how long it waits. This is Linux's default.
constexpr std::chrono::seconds usual_watchdog{7};

struct Limits {
  driver::Version driver;
  std::vector<DeviceLimits> devices;
};

/// Throws `Failure`.
Limits query_limits();

std::string to_text(const Limits& limits);

/// A public format: fields may be added, but none removed or changed.
std::string to_json(const Limits& limits);

}  // namespace unstick::cli
