#include <fmt/core.h>

#include "cli/limits.hpp"
#include "report/render.hpp"

namespace unstick::cli {
namespace {

std::string row(std::string_view label, const auto& value) {
  return fmt::format("  {:<24} {}\n", label, value);
}

std::string dimensions(const std::array<int, 3>& size) {
  return fmt::format("{} x {} x {}", size[0], size[1], size[2]);
}

std::string exact_size(int bytes) { return fmt::format("{} bytes ({:g} KiB)", bytes, bytes / 1024.0); }

std::string mebibytes(uint64_t bytes) { return fmt::format("{} MiB", bytes >> 20); }

std::string watchdog_rows(bool has_watchdog) {
  if (!has_watchdog) return row("watchdog", "none: a hung kernel runs for ever, unless --deadline ends it");
  return row("watchdog", fmt::format("on: the driver ends a kernel that holds the GPU, usually after {} s",
                                     usual_watchdog.count())) +
         row("", R"(to turn it off, put Option "Interactive" "off" in the Device section of)") +
         row("", "xorg.conf and restart X, or use a GPU that drives no display");
}

std::string device_rows(const DeviceLimits& device) {
  std::string rows = row("multiprocessors", device.multiprocessors);
  rows += row("threads per block", device.threads_per_block);
  rows += row("block dimensions", dimensions(device.block));
  rows += row("grid dimensions", dimensions(device.grid));
  rows += row("registers per block", device.registers_per_block);
  rows += row("shared memory per block", exact_size(device.shared_bytes));
  rows += row("  if a kernel opts in", exact_size(device.shared_bytes_opt_in));
  rows += row("constant memory", exact_size(device.constant_bytes));
  rows += row("total memory", mebibytes(device.total_bytes));
  rows +=
      row("free memory", device.free_bytes ? mebibytes(*device.free_bytes)
                                           : "unknown: the GPU may be full, or reserved by another process");
  return rows + watchdog_rows(device.has_watchdog);
}

}  // namespace

std::string to_text(const Limits& limits) {
  std::string text = report::printable(to_text(limits.driver)) + '\n';
  for (const DeviceLimits& device : limits.devices) {
    text += '\n' + to_text(device.identity) + '\n' + device_rows(device);
  }
  return text;
}

}  // namespace unstick::cli
