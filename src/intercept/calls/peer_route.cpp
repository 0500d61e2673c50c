#include "intercept/calls/peer_route.hpp"

namespace unstick::intercept {
namespace {

std::optional<CUdevice> device_by_driver(uint64_t address) {
  unsigned type = 0;
  CUdevice device = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 2> values{&type, &device};
  const CUresult result =
      DRIVER(cuPointerGetAttributes)(attributes.size(), attributes.data(), values.data(), address);
  return result == CUDA_SUCCESS && type == CU_MEMORYTYPE_DEVICE ? std::optional(device) : std::nullopt;
}

/// Null for the host's memory.
objects::Context* context_of(const Side& side, objects::Context& copier) {
  if (side.space == Side::Space::array) return &copier;  // An array knows its context.
  const auto allocation = objects::allocations::locate(side.address).allocation;
  if (allocation && allocation->context != nullptr)
    return allocation->on_device ? allocation->context : nullptr;
  const std::optional<CUdevice> device = allocation ? allocation->device() : device_by_driver(side.address);
  if (device == copier.device()) return &copier;
  for (objects::Context* each : objects::Context::all_active()) {
    if (device == each->device()) return each;
  }
  return nullptr;
}

}  // namespace

std::optional<PeerRoute> PeerRoute::between(const Side& to, const Side& from, objects::Stream& stream) {
  const PeerRoute route{context_of(to, stream.context()), context_of(from, stream.context()), &stream};
  return route.to_context != nullptr && route.from_context != nullptr ? std::optional(route) : std::nullopt;
}

CUresult PeerRoute::copy(const Side& to, const Side& from, const CUDA_MEMCPY3D_PEER* box,
                         bool is_async) const {
  // A blocking copy on a thread's own stream is ordered with no other, and between devices it doesn't block.
  const bool names_stream = is_async || stream->timeline()->order != objects::Timeline::Order::legacy;
  CUcontext target = to_context->driver_handle();
  CUcontext source = from_context->driver_handle();
  if (box == nullptr) {
    return names_stream ? DRIVER(cuMemcpyPeerAsync)(to.address, target, from.address, source, to.extent,
                                                    stream->driver_handle())
                        : DRIVER(cuMemcpyPeer)(to.address, target, from.address, source, to.extent);
  }
  CUDA_MEMCPY3D_PEER routed = *box;
  if (to.has_address())
    std::tie(routed.dstMemoryType, routed.dstDevice) = std::pair(CU_MEMORYTYPE_DEVICE, to.address);
  if (from.has_address())
    std::tie(routed.srcMemoryType, routed.srcDevice) = std::pair(CU_MEMORYTYPE_DEVICE, from.address);
  routed.dstContext = target;
  routed.srcContext = source;
  return names_stream ? DRIVER(cuMemcpy3DPeerAsync)(&routed, stream->driver_handle())
                      : DRIVER(cuMemcpy3DPeer)(&routed);
}

}  // namespace unstick::intercept
