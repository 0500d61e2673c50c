#include "intercept/bounds.hpp"

namespace unstick::intercept {
namespace {

bool overruns(const Side& side) {
  return side.has_address() && side.extent != 0 && !side.fits(objects::allocations::locate(side.address));
}

void check_side(const Side& side) {
  if (!overruns(side)) return;
  // The calls on nodes need no current context, so the lack of one is not their error.
  const CUresult error = overrun_error();
  throw driver::Failure(driver::is_sticky(error) ? error : CUDA_ERROR_INVALID_VALUE,
                        "it would overrun its allocation");
}

template <class Fill>
void check_fill(const Fill& fill) {
  const Box box{.width = fill.width * fill.elementSize, .height = fill.height, .pitch = fill.pitch};
  check_side({fill.dst, box.extent(), Side::Space::device});
}

/// 0 for the formats of video and of compressed blocks, whose elements have no one size.
size_t channel_size(CUarray_format format) {
  const auto is_among = [&](CUarray_format first, CUarray_format last) {
    return first <= format && format <= last;
  };
  if (format == CU_AD_FORMAT_UNSIGNED_INT8 || format == CU_AD_FORMAT_SIGNED_INT8 ||
      is_among(CU_AD_FORMAT_UNORM_INT8X1, CU_AD_FORMAT_UNORM_INT8X4) ||
      is_among(CU_AD_FORMAT_SNORM_INT8X1, CU_AD_FORMAT_SNORM_INT8X4))
    return 1;
  if (format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 ||
      format == CU_AD_FORMAT_HALF || is_among(CU_AD_FORMAT_UNORM_INT16X1, CU_AD_FORMAT_UNORM_INT16X4) ||
      is_among(CU_AD_FORMAT_SNORM_INT16X1, CU_AD_FORMAT_SNORM_INT16X4))
    return 2;
  const bool is_wide = format == CU_AD_FORMAT_UNSIGNED_INT32 || format == CU_AD_FORMAT_SIGNED_INT32 ||
                       format == CU_AD_FORMAT_FLOAT;
  return is_wide ? 4 : 0;
}

/// A batched copy counts in bytes, unless its `other` side is an array.
size_t element_size(const CUmemcpy3DOperand& other) {
  if (other.type != CU_MEMCPY_OPERAND_TYPE_ARRAY) return 1;
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  if (DRIVER(cuArray3DGetDescriptor_v2)(&shape, other.op.array.array) != CUDA_SUCCESS) return 0;
  return channel_size(shape.Format) * shape.NumChannels;
}

bool overruns(const CUmemcpy3DOperand& side, const CUmemcpy3DOperand& other, const CUextent3D& extent) {
  if (side.type != CU_MEMCPY_OPERAND_TYPE_POINTER) return false;
  const size_t element = element_size(other);
  const Box box{.width = extent.width * element,
                .height = extent.height,
                .depth = extent.depth,
                .pitch = std::max(side.op.ptr.rowLength, extent.width) * element,
                .rows_in_layer = std::max(side.op.ptr.layerHeight, extent.height)};
  return overruns({side.op.ptr.ptr, box.extent(), Side::Space::either});
}

}  // namespace

Side Box::side(CUmemorytype type, const void* host, CUdeviceptr device) const {
  if (type == CU_MEMORYTYPE_HOST) return {host, extent(), Side::Space::host};
  if (type == CU_MEMORYTYPE_ARRAY) return {device, extent(), Side::Space::array};
  return {device, extent(), type == CU_MEMORYTYPE_DEVICE ? Side::Space::device : Side::Space::either};
}

Side target_of(const CUDA_MEMCPY3D_PEER& copy) {
  const Box box{copy.dstXInBytes, copy.dstY,  copy.dstZ,     copy.WidthInBytes,
                copy.Height,      copy.Depth, copy.dstPitch, copy.dstHeight};
  return box.side(copy.dstMemoryType, copy.dstHost, copy.dstDevice);
}

Side source_of(const CUDA_MEMCPY3D_PEER& copy) {
  const Box box{copy.srcXInBytes, copy.srcY,  copy.srcZ,     copy.WidthInBytes,
                copy.Height,      copy.Depth, copy.srcPitch, copy.srcHeight};
  return box.side(copy.srcMemoryType, copy.srcHost, copy.srcDevice);
}

CUresult overrun_error() {
  const CUresult health = driver::probe();
  return health != CUDA_SUCCESS ? health : CUDA_ERROR_INVALID_VALUE;
}

void check_bounds(const CUDA_MEMCPY3D& copy) {
  const CUDA_MEMCPY3D_PEER wide = widened(copy);
  check_side(target_of(wide));
  check_side(source_of(wide));
}

void check_bounds(const CUDA_MEMSET_NODE_PARAMS& fill) { check_fill(fill); }
void check_bounds(const CUDA_MEMSET_NODE_PARAMS_v2& fill) { check_fill(fill); }

std::optional<size_t> first_overrun(std::span<const CUdeviceptr> to, std::span<const CUdeviceptr> from,
                                    const size_t* sizes) {
  for (size_t i = 0; sizes != nullptr && i < std::min(to.size(), from.size()); ++i) {
    if (overruns({to[i], sizes[i], Side::Space::either}) ||
        overruns({from[i], sizes[i], Side::Space::either}))
      return i;
  }
  return std::nullopt;
}

std::optional<size_t> first_overrun(std::span<const CUDA_MEMCPY3D_BATCH_OP> copies) {
  for (size_t i = 0; i < copies.size(); ++i) {
    const CUDA_MEMCPY3D_BATCH_OP& copy = copies[i];
    if (overruns(copy.dst, copy.src, copy.extent) || overruns(copy.src, copy.dst, copy.extent)) return i;
  }
  return std::nullopt;
}

}  // namespace unstick::intercept
