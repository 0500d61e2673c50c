// Memory that python/ fills once, and then makes read-only. See also python.cpp.

#include "api/protection.hpp"
#include "objects/core/captures.hpp"
#include "objects/core/draining.hpp"
#include "support/bytes.hpp"

namespace unstick::api {
namespace {

constexpr size_t sealed_page = size_t{2} << 20;

CUresult grant(CUdeviceptr start, size_t bytes, CUdevice device, CUmemAccess_flags flags) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
  return cuMemSetAccess(start, round_up(bytes, sealed_page), &access, 1);
}

void unmap_sealed(CUdeviceptr start, size_t size) {
  cuMemUnmap(start, size);
  cuMemAddressFree(start, size);
}

}  // namespace

UNSTICK_EXPORT unstick_status unstick_python_allocate_to_seal(int device, size_t bytes, CUdeviceptr* start) {
  return at_boundary([&] {
    require_protection();
    const size_t size = round_up(bytes, sealed_page);
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    CUmemGenericAllocationHandle memory = 0;
    check(cuMemCreate(&memory, size, &properties, 0), "there is no memory for the sealed copy");
    *start = 0;
    CUresult result = cuMemAddressReserve(start, size, 0, 0, 0);
    if (result == CUDA_SUCCESS) result = cuMemMap(*start, size, 0, memory, 0);
    if (result == CUDA_SUCCESS) result = grant(*start, size, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    cuMemRelease(memory);
    if (result != CUDA_SUCCESS && *start != 0) unmap_sealed(*start, size);
    check(result, "the sealed copy can't be mapped");
  });
}

UNSTICK_EXPORT unstick_status unstick_python_seal(int device, size_t bytes, CUdeviceptr start) {
  return at_boundary([&] {
    check(grant(start, bytes, device, CU_MEM_ACCESS_FLAGS_PROT_READ), "the memory can't be sealed");
  });
}

/// A destructor calls this, so its wait must use up no error. During a capture it can't wait, so it frees
/// nothing and returns 0.
UNSTICK_EXPORT int unstick_python_free_sealed(int device, size_t bytes, CUdeviceptr start) {
  if (objects::captures::any_open()) return 0;
  const CUresult waited = as_driver_call([&] {
    objects::Context* context = objects::Context::find_primary(device);
    if (context == nullptr || !context->is_active()) return;
    if (const CUresult result = objects::finish_work(*context); result != CUDA_SUCCESS)
      throw driver::Failure(result, "the work failed");
  });
  if (waited == CUDA_SUCCESS) unmap_sealed(start, round_up(bytes, sealed_page));
  return 1;
}

}  // namespace unstick::api
