#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <vector>

#include "support/mutex.hpp"

namespace unstick::objects {

using Duration = std::chrono::duration<double>;

/// The numbers on which the time of one wave of a launch may depend: its shape, and its integer arguments.
using Sizes = std::array<float, 16>;

/// How a launch lies on the GPU.
struct Occupancy {
  std::array<unsigned, 3> cluster{1, 1, 1};
  uint64_t wave = 0;  ///< The clusters that can run at once; 0 if the driver would refuse the launch.
  uint64_t multiprocessors = 1;
};

/// What has been learnt of one kernel or graph by running it. These are only the records: `slicing/` keeps
/// them.
struct Timings {
  struct Sample {
    Sizes sizes;
    Duration wave;
  };

  std::atomic<unsigned> brief_launches = 0;
  std::atomic<int> unpaced_launches =
      0;  ///< Still to come, since the slices stalled: the kernel may wait for the host.
  std::atomic<bool> was_reported = false;

  Mutex<LockKind::timings> mutex;  ///< For what follows.
  std::vector<Sample> samples;     ///< The latest last.
  unsigned timeouts = 0;           ///< The process's count when the samples were taken.
  std::array<uint64_t, 4> occupancy_key{};
  Occupancy occupancy;
};

}  // namespace unstick::objects
