#pragma once

#include <span>

#include "intercept/calls/transfers.hpp"

/// Streams that write words of memory, and wait for them.
namespace unstick::intercept {

struct Awaited {
  uint64_t address;
  uint64_t value;
  unsigned flags;
  size_t bytes;
};

/// Has `queue_it` queue the work, unless that would wait for a word that lost work may have been meant to
/// write.
CUresult queue_values(Site& site, CUstream stream, std::span<const Awaited> awaited,
                      std::span<const uint64_t> written, FunctionRef<CUresult()> queue_it);

struct WritesValue : Policy {
  template <class Driver, class Value>
  static CUresult run(Driver target, CUstream stream, CUdeviceptr to, Value value, unsigned flags) {
    const auto submit = [&](uint64_t driver_to, uint64_t) {
      return target.raw(driver_stream(stream, target.site), driver_to, value, flags);
    };
    return queue_values(target.site, stream, {}, std::array{uint64_t{to}}, [&] {
      return transfer(target.site, {to, sizeof value, Side::Space::device}, {}, submit, stream);
    });
  }
};

struct WaitsForValue : Policy {
  template <class Driver, class Value>
  static CUresult run(Driver target, CUstream stream, CUdeviceptr at, Value value, unsigned flags) {
    return queue_values(target.site, stream, std::array{Awaited{at, value, flags, sizeof value}}, {},
                        [&] { return Queues::run(target, stream, at, value, flags); });
  }
};

CUresult queue_value_batch(Target<CUstream, unsigned, CUstreamBatchMemOpParams*, unsigned> target,
                           CUstream stream, unsigned count, CUstreamBatchMemOpParams* operations,
                           unsigned flags);

}  // namespace unstick::intercept
