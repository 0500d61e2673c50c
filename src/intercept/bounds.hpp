#pragma once

#include <optional>
#include <span>

#include "objects/memory/allocations.hpp"

/// The bytes that a copy or a fill touches. The driver would check them against the bounds of an allocation,
/// but sees only the pages that unstick's allocations share.
namespace unstick::intercept {

/// One end of a transfer.
struct Side {
  /// Where the call says that the memory is. The driver goes by the address.
  enum class Space { nowhere, host, device, either, array };

  Side() = default;
  Side(CUdeviceptr start, size_t size, Space in) : address(start), extent(size), space(in) {}
  Side(const void* start, size_t size, Space) : Side(address_of(start), size, Space::host) {}

  bool has_address() const { return space != Space::nowhere && space != Space::array; }

  /// `place` is what lies at `address`.
  bool fits(const objects::allocations::Place& place) const {
    return !place.is_claimed || (place.allocation && extent <= place.allocation->range.end() - address);
  }

  uint64_t address = 0;
  size_t extent = 0;  ///< From `address` to the last byte touched.
  Space space = Space::nowhere;
};

/// A box of memory in two or three dimensions.
struct Box {
  size_t x = 0, y = 0, z = 0;
  size_t width = 0, height = 1, depth = 1;
  size_t pitch = 0, rows_in_layer = 0;

  size_t extent() const {
    if (width == 0 || height == 0 || depth == 0) return 0;
    return ((z + depth - 1) * rows_in_layer + y + height - 1) * pitch + x + width;
  }
  Side side(CUmemorytype type, const void* host, CUdeviceptr device) const;
};

/// Any of the driver's descriptions of a copy, as the most general one, without contexts.
template <class Copy>
CUDA_MEMCPY3D_PEER widened(const Copy& copy) {
  CUDA_MEMCPY3D_PEER wide{};
  const auto shared = [](auto& it) {
    return std::tie(it.srcXInBytes, it.srcY, it.srcMemoryType, it.srcHost, it.srcDevice, it.srcArray,
                    it.srcPitch, it.dstXInBytes, it.dstY, it.dstMemoryType, it.dstHost, it.dstDevice,
                    it.dstArray, it.dstPitch, it.WidthInBytes, it.Height);
  };
  shared(wide) = shared(copy);
  wide.Depth = 1;
  if constexpr (requires { copy.Depth; }) {
    const auto deep = [](auto& it) {
      return std::tie(it.srcZ, it.srcLOD, it.srcHeight, it.dstZ, it.dstLOD, it.dstHeight, it.Depth);
    };
    deep(wide) = deep(copy);
  }
  return wide;
}

Side target_of(const CUDA_MEMCPY3D_PEER& copy);
Side source_of(const CUDA_MEMCPY3D_PEER& copy);

/// What the driver returns for an overrun: an error of the context comes first.
CUresult overrun_error();

/// For the nodes of graphs. Each throws `driver::Failure` if the node would overrun an allocation.
void check_bounds(const CUDA_MEMCPY3D& copy);
void check_bounds(const CUDA_MEMSET_NODE_PARAMS& fill);
void check_bounds(const CUDA_MEMSET_NODE_PARAMS_v2& fill);

/// The place in a batch of the first copy that would overrun. The arrays must be the current instance's.
std::optional<size_t> first_overrun(std::span<const CUdeviceptr> to, std::span<const CUdeviceptr> from,
                                    const size_t* sizes);
std::optional<size_t> first_overrun(std::span<const CUDA_MEMCPY3D_BATCH_OP> copies);

}  // namespace unstick::intercept
