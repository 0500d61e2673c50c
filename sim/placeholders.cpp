// State that can be made and destroyed but not used: enough to test that it declines a recovery.

#include <unistd.h>

#include <utility>

#include "memory.hpp"
#include "queue.hpp"
#include "support/immortal.hpp"

namespace unstick::sim {
namespace {

template <class HandleType>
struct Placeholder : Resource {
  using Handle = HandleType;
};

using Graph = Placeholder<CUgraph>;
using Array = Placeholder<CUarray>;
using Pool = Placeholder<CUmemoryPool>;
struct Texture : Resource {};

using CaptureModes = std::map<pid_t, CUstreamCaptureMode>;

}  // namespace

SIM_API cuGraphCreate(CUgraph* graph, unsigned) {
  return enter(__func__, [&] { out(graph) = handle_of(create<Graph>({})); });
}

SIM_API cuGraphDestroy(CUgraph graph) {
  return enter(__func__, [&] { destroy(get<Graph>(graph, CUDA_ERROR_INVALID_VALUE)); });
}

SIM_API cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    require(&stream != stream.context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(stream.context->capturing.insert(&stream).second, CUDA_ERROR_ILLEGAL_STATE);
    stream.capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

SIM_API cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    out(graph) = nullptr;
    require(stream.context->capturing.erase(&stream) != 0, CUDA_ERROR_ILLEGAL_STATE);
    require(std::exchange(stream.capture, CU_STREAM_CAPTURE_STATUS_NONE) == CU_STREAM_CAPTURE_STATUS_ACTIVE,
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = handle_of(create<Graph>({}));
  });
}

SIM_API cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return enter(__func__, [&] { out(status) = stream_of(stream).capture; });
}

SIM_API cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return enter(__func__, Needs::init, [&] { std::swap(out(mode), immortal<CaptureModes>()[gettid()]); });
}

SIM_API cuArrayCreate_v2(CUarray* array, const CUDA_ARRAY_DESCRIPTOR*) {
  return enter(__func__, [&] { out(array) = handle_of(create<Array>({&current_context()})); });
}

SIM_API cuArrayDestroy(CUarray array) {
  return enter(__func__, [&] { destroy(get<Array>(array)); });
}

SIM_API cuTexObjectCreate(CUtexObject* texture, const CUDA_RESOURCE_DESC*, const CUDA_TEXTURE_DESC*,
                          const CUDA_RESOURCE_VIEW_DESC*) {
  return enter(__func__, [&] { out(texture) = create<Texture>({&current_context()}).handle; });
}

SIM_API cuTexObjectDestroy(CUtexObject texture) {
  return enter(__func__, [&] { destroy(get<Texture>(as_pointer(texture), CUDA_ERROR_INVALID_VALUE)); });
}

SIM_API cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps*) {
  return enter(__func__, [&] { out(pool) = handle_of(create<Pool>({})); });
}

SIM_API cuMemPoolDestroy(CUmemoryPool pool) {
  return enter(__func__, [&] { destroy(get<Pool>(pool, CUDA_ERROR_INVALID_VALUE)); });
}

SIM_API cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  return enter(__func__, [&] {
    get<Resource>(event);
    out(handle) = {};
  });
}

SIM_API cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned) {
  return enter(__func__,
               [&] { out(address) = allocate(Region::Kind::managed, size, current_context()).base; });
}

SIM_API cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream stream) {
  return enter(__func__, [&] {
    Region& region = allocate(Region::Kind::pooled, size, *stream_of(stream).context);
    region.context = nullptr;
    out(address) = region.base;
  });
}

SIM_API cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return enter(__func__, [&] {
    const Region* region = region_at(address);
    const bool is_plain = region != nullptr && region->kind == Region::Kind::plain;
    region_starting(address, is_plain ? Region::Kind::plain : Region::Kind::pooled);
    enqueue(stream_of(stream), {[=] { regions().erase(address); }});
  });
}

}  // namespace unstick::sim
