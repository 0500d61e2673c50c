#pragma once

#include <algorithm>
#include <atomic>
#include <latch>
#include <memory>
#include <vector>

#include "support/background.hpp"
#include "support/function_ref.hpp"
#include "support/loader_lock.hpp"

namespace unstick {

/// Calls `body` for each index below `count`, on at most that many threads, the caller's among them. `body`
/// must not throw.
inline void in_parallel(size_t count, size_t threads, FunctionRef<void(size_t)> body) {
  struct Shared {
    explicit Shared(size_t count) : left(static_cast<ptrdiff_t>(count)) {}
    std::atomic<size_t> next = 0;
    std::latch left;
  };
  const auto shared = std::make_shared<Shared>(count);
  const auto take_turns = [=] {
    for (size_t index = shared->next++; index < count; index = shared->next++) {
      body(index);
      shared->left.count_down();
    }
  };
  const auto help = [take_turns] {
    // A caller in a library's constructor holds the loader's lock, which `body` may need. Then this thread
    // waits here, and takes no turn.
    wait_for_loader_lock();
    take_turns();
  };
  // Made first, since nothing may throw once a helper is using `body`.
  std::vector<std::function<void()>> helpers(std::clamp<size_t>(count, 1, threads) - 1, help);
  for (std::function<void()>& each : helpers) start_in_background(std::move(each));
  take_turns();
  shared->left.wait();
}

}  // namespace unstick
