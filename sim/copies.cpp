#include <algorithm>
#include <cstring>

#include "memory.hpp"
#include "queue.hpp"

namespace unstick::sim {
namespace {

enum class Place { device, pinned, pageable };

/// One end of a copy.
struct End {
  CUdeviceptr address;
  bool may_be_pageable;
  size_t pitch = 0;
};

End device(CUdeviceptr address) { return {address, false}; }
End anywhere(CUdeviceptr address) { return {address, true}; }
End host(const void* pointer) { return anywhere(address_of(pointer)); }

/// The stream of a call, and whether the call is one that waits when host memory is involved.
struct Route {
  CUstream stream;
  bool blocks;
};

constexpr Route blocking{nullptr, true};
Route blocking_per_thread() { return {CU_STREAM_PER_THREAD, true}; }
Route async(CUstream stream) { return {stream, false}; }

bool is_usable(CUdeviceptr address, size_t size) {
  return covers(address, size, [](const Region& region) {
    return region.kind != Region::Kind::mapped || region.granted != decltype(region.granted){};
  });
}

Place place_of(const End& end, size_t size) {
  const Region* region = region_at(end.address);
  if (region == nullptr) {
    require(end.may_be_pageable && end.address != 0 && reservation_at(end.address) == nullptr);
    return Place::pageable;
  }
  require(is_usable(end.address, size));
  return region->is_host() ? Place::pinned : Place::device;
}

/// Memory can be unmapped between queueing and running.
void require_still_there(Place place, CUdeviceptr address, size_t size) {
  require(place == Place::pageable || is_usable(address, size), CUDA_ERROR_ILLEGAL_ADDRESS);
}

void queue_copy(Route route, End to, End from, size_t width, size_t height) {
  Stream& stream = stream_of(route.stream);
  if (width == 0 || height == 0) return;
  const size_t written = (height - 1) * to.pitch + width;
  const size_t read = (height - 1) * from.pitch + width;
  const Place target = place_of(to, written);
  const Place source = place_of(from, read);
  const char* bytes = as_pointer<const char*>(from.address);
  // The caller may reuse pageable memory as soon as the call returns.
  const auto staged = source == Place::pageable ? std::vector(bytes, bytes + read) : std::vector<char>();
  const auto run = [=] {
    require_still_there(target, to.address, written);
    require_still_there(source, from.address, read);
    for (size_t row = 0; row < height; ++row) {
      std::memmove(as_pointer(to.address + row * to.pitch),
                   (staged.empty() ? bytes : staged.data()) + row * from.pitch, width);
    }
  };
  const Position position = enqueue(stream, {run});
  const bool involves_host = target != Place::device || source != Place::device;
  if (target == Place::pageable || (route.blocks && involves_host)) wait_for(position);
}

CUresult copy(const char* name, Route route, End to, End from, size_t size) {
  return enter(name, [&] { queue_copy(route, to, from, size, 1); });
}

End corner(CUmemorytype type, const void* pointer, CUdeviceptr address, size_t x, size_t y, size_t pitch) {
  require(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED);
  const CUdeviceptr base = type == CU_MEMORYTYPE_HOST ? address_of(pointer) : address;
  return {base + y * pitch + x, type != CU_MEMORYTYPE_DEVICE, pitch};
}

CUresult copy_2d(const char* name, Route route, const CUDA_MEMCPY2D* description) {
  return enter(name, [&] {
    const CUDA_MEMCPY2D& it = out(description);
    require(it.Height <= 1 || std::min(it.dstPitch, it.srcPitch) >= it.WidthInBytes);
    queue_copy(route,
               corner(it.dstMemoryType, it.dstHost, it.dstDevice, it.dstXInBytes, it.dstY, it.dstPitch),
               corner(it.srcMemoryType, it.srcHost, it.srcDevice, it.srcXInBytes, it.srcY, it.srcPitch),
               it.WidthInBytes, it.Height);
  });
}

CUresult copy_peer(const char* name, Route route, CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                   CUcontext from_context, size_t size) {
  return enter(name, [&] {
    context_of(to_context);
    context_of(from_context);
    queue_copy(route, device(to), device(from), size, 1);
  });
}

template <class T>
CUresult set(const char* name, Route route, CUdeviceptr to, T value, size_t count) {
  return enter(name, [&] {
    Stream& stream = stream_of(route.stream);
    if (count == 0) return;
    require(to % sizeof(T) == 0);
    const Place target = place_of(device(to), count * sizeof(T));
    const auto run = [=] {
      require_still_there(target, to, count * sizeof(T));
      std::fill_n(as_pointer<T*>(to), count, value);
    };
    const Position position = enqueue(stream, {run});
    if (route.blocks && target != Place::device) wait_for(position);
  });
}

}  // namespace

SIM_API cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(__func__, blocking, anywhere(to), anywhere(from), size);
}
SIM_API cuMemcpy_ptds(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(__func__, blocking_per_thread(), anywhere(to), anywhere(from), size);
}
SIM_API cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(__func__, async(stream), anywhere(to), anywhere(from), size);
}
SIM_API cuMemcpyAsync_ptsz(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(__func__, async(or_per_thread(stream)), anywhere(to), anywhere(from), size);
}

SIM_API cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t size) {
  return copy(__func__, blocking, device(to), host(from), size);
}
SIM_API cuMemcpyHtoD_v2_ptds(CUdeviceptr to, const void* from, size_t size) {
  return copy(__func__, blocking_per_thread(), device(to), host(from), size);
}
SIM_API cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy(__func__, async(stream), device(to), host(from), size);
}
SIM_API cuMemcpyHtoDAsync_v2_ptsz(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy(__func__, async(or_per_thread(stream)), device(to), host(from), size);
}

SIM_API cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t size) {
  return copy(__func__, blocking, host(to), device(from), size);
}
SIM_API cuMemcpyDtoH_v2_ptds(void* to, CUdeviceptr from, size_t size) {
  return copy(__func__, blocking_per_thread(), host(to), device(from), size);
}
SIM_API cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(__func__, async(stream), host(to), device(from), size);
}
SIM_API cuMemcpyDtoHAsync_v2_ptsz(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(__func__, async(or_per_thread(stream)), host(to), device(from), size);
}

SIM_API cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(__func__, blocking, device(to), device(from), size);
}
SIM_API cuMemcpyDtoD_v2_ptds(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(__func__, blocking_per_thread(), device(to), device(from), size);
}
SIM_API cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(__func__, async(stream), device(to), device(from), size);
}
SIM_API cuMemcpyDtoDAsync_v2_ptsz(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(__func__, async(or_per_thread(stream)), device(to), device(from), size);
}

SIM_API cuMemcpy2D_v2(const CUDA_MEMCPY2D* description) { return copy_2d(__func__, blocking, description); }
SIM_API cuMemcpy2D_v2_ptds(const CUDA_MEMCPY2D* description) {
  return copy_2d(__func__, blocking_per_thread(), description);
}
SIM_API cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* description, CUstream stream) {
  return copy_2d(__func__, async(stream), description);
}
SIM_API cuMemcpy2DAsync_v2_ptsz(const CUDA_MEMCPY2D* description, CUstream stream) {
  return copy_2d(__func__, async(or_per_thread(stream)), description);
}

SIM_API cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                     size_t size) {
  return copy_peer(__func__, blocking, to, to_context, from, from_context, size);
}
SIM_API cuMemcpyPeer_ptds(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                          size_t size) {
  return copy_peer(__func__, blocking_per_thread(), to, to_context, from, from_context, size);
}
SIM_API cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                          size_t size, CUstream stream) {
  return copy_peer(__func__, async(stream), to, to_context, from, from_context, size);
}
SIM_API cuMemcpyPeerAsync_ptsz(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                               size_t size, CUstream stream) {
  return copy_peer(__func__, async(or_per_thread(stream)), to, to_context, from, from_context, size);
}

SIM_API cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
  return set(__func__, blocking, to, value, count);
}
SIM_API cuMemsetD8_v2_ptds(CUdeviceptr to, unsigned char value, size_t count) {
  return set(__func__, blocking_per_thread(), to, value, count);
}
SIM_API cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return set(__func__, async(stream), to, value, count);
}
SIM_API cuMemsetD8Async_ptsz(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return set(__func__, async(or_per_thread(stream)), to, value, count);
}

SIM_API cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
  return set(__func__, blocking, to, value, count);
}
SIM_API cuMemsetD32_v2_ptds(CUdeviceptr to, unsigned value, size_t count) {
  return set(__func__, blocking_per_thread(), to, value, count);
}
SIM_API cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return set(__func__, async(stream), to, value, count);
}
SIM_API cuMemsetD32Async_ptsz(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return set(__func__, async(or_per_thread(stream)), to, value, count);
}

SIM_API cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned) {
  return set(__func__, async(stream), to, value, 1);
}
SIM_API cuStreamWriteValue32_v2_ptsz(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned) {
  return set(__func__, async(or_per_thread(stream)), to, value, 1);
}

}  // namespace unstick::sim
