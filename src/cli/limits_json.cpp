#include <nlohmann/json.hpp>

#include "cli/limits.hpp"

namespace unstick::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;

Json or_null(const auto& value) { return value ? Json(*value) : Json(); }

Json device_object(const DeviceLimits& device) {
  const auto watchdog_ms = std::chrono::milliseconds(usual_watchdog).count();
  return {{"device", device.identity.ordinal},
          {"name", device.identity.name},
          {"compute_capability", device.identity.compute_capability},
          {"multiprocessors", device.multiprocessors},
          {"threads_per_block", device.threads_per_block},
          {"block", device.block},
          {"grid", device.grid},
          {"registers_per_block", device.registers_per_block},
          {"shared_bytes", device.shared_bytes},
          {"shared_bytes_opt_in", device.shared_bytes_opt_in},
          {"constant_bytes", device.constant_bytes},
          {"total_bytes", device.total_bytes},
          {"free_bytes", or_null(device.free_bytes)},
          {"watchdog", device.has_watchdog},
          {"watchdog_usual_ms", device.has_watchdog ? Json(watchdog_ms) : Json()}};
}

}  // namespace

std::string to_json(const Limits& limits) {
  Json devices = Json::array();
  for (const DeviceLimits& device : limits.devices) devices.push_back(device_object(device));
  const Json whole{{"version", format_version},
                   {"driver", or_null(limits.driver.release)},
                   {"cuda", limits.driver.cuda},
                   {"devices", devices}};
  return whole.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace unstick::cli
