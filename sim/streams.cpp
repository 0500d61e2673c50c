#include <unistd.h>

#include <algorithm>

#include "operations.hpp"

namespace sim {
namespace {

Stream& add_stream(Context& context) {
  auto& stream = create<Stream>({&context});
  stream.context = &context;
  return stream;
}

CUresult create_stream(const char* name, CUstream* handle, unsigned flags, int priority) {
  return enter(name, [&] {
    require(handle != nullptr && flags <= CU_STREAM_NON_BLOCKING);
    Stream& stream = add_stream(current_context());
    stream.counted.emplace();
    stream.flags = flags;
    stream.priority = std::clamp(priority, greatest_priority, 0);
    *handle = handle_of(stream);
  });
}

Positions covered_by_wait(Stream& stream) {
  refuse_capture(stream);
  return unfinished_work(stream);
}

}  // namespace

Stream& stream_of(CUstream handle) {
  if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    return get<Stream>(handle);
  }
  Context& context = current_context();
  Stream*& stream = handle == CU_STREAM_PER_THREAD ? context.thread_streams[gettid()] : context.legacy_stream;
  if (stream == nullptr) stream = &add_stream(context);
  return *stream;
}

SIM_API cuStreamCreate(CUstream* handle, unsigned flags) { return create_stream(__func__, handle, flags, 0); }

SIM_API cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return create_stream(__func__, handle, flags, priority);
}

SIM_API cuStreamDestroy_v2(CUstream handle) {
  return enter(__func__, [&] {
    auto& stream = get<Stream>(handle);
    require(stream.counted.has_value(), CUDA_ERROR_INVALID_HANDLE);
    stream.context->capturing.erase(&stream);
    destroy(stream);
  });
}

SIM_API cuStreamSynchronize(CUstream stream) {
  return enter(__func__, [&] { wait_for(covered_by_wait(stream_of(stream))); });
}

SIM_API cuStreamQuery(CUstream stream) {
  return enter(__func__, [&] { poll(covered_by_wait(stream_of(stream))); });
}

SIM_API cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return enter(__func__, [&] { out(flags) = stream_of(stream).flags; });
}

SIM_API cuStreamGetPriority(CUstream stream, int* priority) {
  return enter(__func__, [&] { out(priority) = stream_of(stream).priority; });
}

SIM_API cuStreamGetId(CUstream stream, unsigned long long* id) {
  return enter(__func__, [&] { out(id) = stream_of(stream).id; });
}

SIM_API cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return enter(__func__, [&] { out(context) = handle_of(*stream_of(stream).context); });
}

SIM_API cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  return enter(__func__, [&] {
    out_if_wanted(context, handle_of(*stream_of(stream).context));
    out_if_wanted(green, nullptr);
  });
}

SIM_API cuStreamGetDevice(CUstream stream, CUdevice* device) {
  return enter(__func__, [&] { out(device) = stream_of(stream).context->device; });
}

SIM_API cuStreamGetAttribute(CUstream stream, CUstreamAttrID attribute, CUstreamAttrValue* value) {
  return enter(__func__, [&] {
    out(value) = stream_of(stream).attributes[attribute];
    if (attribute == CU_STREAM_ATTRIBUTE_PRIORITY) value->priority = stream_of(stream).priority;
  });
}

SIM_API cuStreamSetAttribute(CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue* value) {
  return enter(__func__, [&] {
    stream_of(stream).attributes[attribute] = out(value);
    if (attribute == CU_STREAM_ATTRIBUTE_PRIORITY) stream_of(stream).priority = value->priority;
  });
}

SIM_API cuStreamCopyAttributes(CUstream to, CUstream from) {
  return enter(__func__, [&] { stream_of(to).attributes = stream_of(from).attributes; });
}

SIM_API cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return enter(__func__, [&] {
    require(function != nullptr);
    Operation operation(CU_GRAPH_NODE_TYPE_HOST);
    operation.parameters.host = {function, data};
    if (!captured(stream_of(stream), operation))
      enqueue_host_code(stream_of(stream), {[=] { function(data); }});
  });
}

// Unlike a host function, a callback is called after a fault too, with the error.
SIM_API cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void* data, unsigned flags) {
  return enter(__func__, [&] {
    require(callback != nullptr && flags == 0);
    const auto call = [=](CUresult status) { callback(stream, status, data); };
    enqueue_host_code(stream_of(stream), {[=] { call(CUDA_SUCCESS); }, call});
  });
}

}  // namespace sim
