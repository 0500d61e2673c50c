// The variants in which a null stream is the calling thread's own. Those of copies are in copies.cpp.

#include "contexts.hpp"

namespace sim {

SIM_API cuStreamSynchronize_ptsz(CUstream stream) { return cuStreamSynchronize(or_per_thread(stream)); }

SIM_API cuStreamQuery_ptsz(CUstream stream) { return cuStreamQuery(or_per_thread(stream)); }

SIM_API cuStreamGetFlags_ptsz(CUstream stream, unsigned* flags) {
  return cuStreamGetFlags(or_per_thread(stream), flags);
}

SIM_API cuStreamGetPriority_ptsz(CUstream stream, int* priority) {
  return cuStreamGetPriority(or_per_thread(stream), priority);
}

SIM_API cuStreamGetId_ptsz(CUstream stream, unsigned long long* id) {
  return cuStreamGetId(or_per_thread(stream), id);
}

SIM_API cuStreamGetCtx_ptsz(CUstream stream, CUcontext* context) {
  return cuStreamGetCtx(or_per_thread(stream), context);
}

SIM_API cuStreamGetCtx_v2_ptsz(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  return cuStreamGetCtx_v2(or_per_thread(stream), context, green);
}

SIM_API cuStreamGetDevice_ptsz(CUstream stream, CUdevice* device) {
  return cuStreamGetDevice(or_per_thread(stream), device);
}

SIM_API cuStreamGetAttribute_ptsz(CUstream stream, CUstreamAttrID attribute, CUstreamAttrValue* value) {
  return cuStreamGetAttribute(or_per_thread(stream), attribute, value);
}

SIM_API cuStreamSetAttribute_ptsz(CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue* value) {
  return cuStreamSetAttribute(or_per_thread(stream), attribute, value);
}

SIM_API cuStreamCopyAttributes_ptsz(CUstream to, CUstream from) {
  return cuStreamCopyAttributes(or_per_thread(to), or_per_thread(from));
}

SIM_API cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags) {
  return cuStreamWaitEvent(or_per_thread(stream), event, flags);
}

SIM_API cuStreamAddCallback_ptsz(CUstream stream, CUstreamCallback callback, void* data, unsigned flags) {
  return cuStreamAddCallback(or_per_thread(stream), callback, data, flags);
}

SIM_API cuLaunchHostFunc_ptsz(CUstream stream, CUhostFn function, void* data) {
  return cuLaunchHostFunc(or_per_thread(stream), function, data);
}

SIM_API cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode) {
  return cuStreamBeginCapture_v2(or_per_thread(stream), mode);
}

SIM_API cuStreamEndCapture_ptsz(CUstream stream, CUgraph* graph) {
  return cuStreamEndCapture(or_per_thread(stream), graph);
}

SIM_API cuStreamIsCapturing_ptsz(CUstream stream, CUstreamCaptureStatus* status) {
  return cuStreamIsCapturing(or_per_thread(stream), status);
}

SIM_API cuStreamGetCaptureInfo_v3_ptsz(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                       CUgraph* graph, const CUgraphNode** frontier,
                                       const CUgraphEdgeData** data, size_t* count) {
  return cuStreamGetCaptureInfo_v3(or_per_thread(stream), status, id, graph, frontier, data, count);
}

SIM_API cuGraphUpload_ptsz(CUgraphExec executable, CUstream stream) {
  return cuGraphUpload(executable, or_per_thread(stream));
}

SIM_API cuGraphLaunch_ptsz(CUgraphExec executable, CUstream stream) {
  return cuGraphLaunch(executable, or_per_thread(stream));
}

SIM_API cuEventRecord_ptsz(CUevent event, CUstream stream) {
  return cuEventRecord(event, or_per_thread(stream));
}

SIM_API cuEventRecordWithFlags_ptsz(CUevent event, CUstream stream, unsigned flags) {
  return cuEventRecordWithFlags(event, or_per_thread(stream), flags);
}

SIM_API cuMemAllocAsync_ptsz(CUdeviceptr* address, size_t size, CUstream stream) {
  return cuMemAllocAsync(address, size, or_per_thread(stream));
}

SIM_API cuMemAllocFromPoolAsync_ptsz(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
  return cuMemAllocFromPoolAsync(address, size, pool, or_per_thread(stream));
}

SIM_API cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
  return cuMemFreeAsync(address, or_per_thread(stream));
}

SIM_API cuLaunchKernel_ptsz(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                            CUstream stream, void** arguments, void** extra) {
  return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                        or_per_thread(stream), arguments, extra);
}

SIM_API cuLaunchCooperativeKernel_ptsz(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                       CUstream stream, void** arguments) {
  return cuLaunchCooperativeKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                                   or_per_thread(stream), arguments);
}

SIM_API cuLaunchKernelEx_ptsz(const CUlaunchConfig* config, CUfunction function, void** arguments,
                              void** extra) {
  if (config == nullptr) return CUDA_ERROR_INVALID_VALUE;
  CUlaunchConfig changed = *config;
  changed.hStream = or_per_thread(changed.hStream);
  return cuLaunchKernelEx(&changed, function, arguments, extra);
}

}  // namespace sim
