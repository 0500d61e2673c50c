#pragma once

#include <chrono>
#include <thread>

#include "support/function_ref.hpp"

namespace unstick {

/// False if `is_done` has not come true within `patience`.
inline bool poll(std::chrono::milliseconds patience, FunctionRef<bool()> is_done) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > deadline) return is_done();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

}  // namespace unstick
