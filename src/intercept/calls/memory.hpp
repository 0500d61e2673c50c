#pragma once

#include "intercept/policy.hpp"

namespace unstick::intercept {

CUresult allocate_device(Target<CUdeviceptr*, size_t> target, CUdeviceptr* start, size_t size);
CUresult allocate_pitched(Target<CUdeviceptr*, size_t*, size_t, size_t, unsigned> target, CUdeviceptr* start,
                          size_t* pitch, size_t width, size_t height, unsigned element_size);
CUresult free_device(Target<CUdeviceptr> target, CUdeviceptr start);
CUresult free_in_stream(Target<CUdeviceptr, CUstream> target, CUdeviceptr start, CUstream stream);

/// For an allocation that is known to be unstick's.
CUresult free_own(uint64_t start);

/// Frees what was left for later by frees that could not wait. False if there was nothing.
bool reclaim_all();

CUresult get_free_memory(Target<size_t*, size_t*> target, size_t* free, size_t* total);
CUresult get_total_memory(Target<size_t*, CUdevice> target, size_t* total, CUdevice device);

CUresult share_memory(Target<CUipcMemHandle*, CUdeviceptr> target, CUipcMemHandle* handle,
                      CUdeviceptr address);
CUresult open_shared_memory(Target<CUdeviceptr*, CUipcMemHandle, unsigned> target, CUdeviceptr* start,
                            CUipcMemHandle handle, unsigned flags);
CUresult close_shared_memory(Target<CUdeviceptr> target, CUdeviceptr start);

CUresult allocate_pinned(Site& site, void** start, size_t size, unsigned flags,
                         FunctionRef<CUresult()> in_driver);
CUresult free_pinned(Target<void*> target, void* start);
CUresult register_host(Target<void*, size_t, unsigned> target, void* start, size_t size, unsigned flags);
CUresult unregister_host(Target<void*> target, void* start);

struct AllocatesPinned : Policy {
  template <class... Flags>
  static CUresult run(Target<void**, size_t, Flags...> target, void** start, size_t size, Flags... flags) {
    return allocate_pinned(target.site, start, size, first_of<unsigned>(flags...),
                           [&] { return target.raw(start, size, flags...); });
  }
};

}  // namespace unstick::intercept
