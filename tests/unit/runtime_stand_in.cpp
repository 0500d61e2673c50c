#include "runtime_stand_in.hpp"

#include <execinfo.h>

#include <array>

#include "diagnose/result_use.hpp"

int runtime_wait() {
  std::array<void*, 16> frames{};
  const int count = backtrace(frames.data(), frames.size());
  // A sanitizer adds a frame of its own.
  std::vector<uintptr_t> returns;
  for (void* each : std::span(frames).first(count)) {
    if (!returns.empty() || each == __builtin_return_address(0))
      returns.push_back(reinterpret_cast<uintptr_t>(each));
  }
  last_heed = unstick::diagnose::heed_of_result(unstick::driver::LoadedCode(), returns, true);
  return 0;
}

int runtime_other() { return 0; }
int runtime_last_error() { return 0; }
