#pragma once

#include "intercept/bounds.hpp"
#include "objects/core/thread.hpp"

namespace unstick::intercept {

/// The driver copies its own allocations between any two GPUs. For mapped memory, as unstick's is, a GPU
/// without access to both sides needs the peer calls, which are given a context for each.
struct PeerRoute {
  /// Nothing unless both sides are on devices. `stream` is the copy's.
  static std::optional<PeerRoute> between(const Side& to, const Side& from, objects::Stream& stream);

  /// `box` is null for a copy of one run of bytes.
  CUresult copy(const Side& to, const Side& from, const CUDA_MEMCPY3D_PEER* box, bool is_async) const;

  objects::Context* to_context;
  objects::Context* from_context;
  objects::Stream* stream;
};

}  // namespace unstick::intercept
