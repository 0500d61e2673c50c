#include "intercept/translate.hpp"

#include <span>

#include "intercept/bounds.hpp"
#include "objects/code/constants.hpp"

namespace unstick::intercept {
namespace {

/// Returns whether `function` is now a `CUfunction`.
bool translate_kernel(CUfunction& function, CUcontext context, void**& parameters, void**& extra,
                      const Site& site, Scratch& scratch) {
  objects::Function* known = registry<objects::Function>().find({function});
  if (known == nullptr) return false;
  objects::Context* named = context != nullptr ? registry<objects::Context>().find({context}) : nullptr;
  known = &known->as_run_in(named != nullptr && named->is_active() ? named : objects::context_of_code());
  known->mark_in_graph(site.names_graph);
  scratch.arguments = std::make_unique<objects::Arguments>(known, parameters, extra);
  function = known->driver_handle();
  parameters = scratch.arguments->parameters();
  extra = scratch.arguments->extra();
  return known->context() != nullptr;
}

template <class Node>
void translate_kernel_node(Node& node, const Site& site, Scratch& scratch) {
  const bool by_kernel = node.func == nullptr;
  CUfunction chosen = by_kernel ? objects::as_function(node.kern) : node.func;
  const bool is_function = translate_kernel(chosen, node.ctx, node.kernelParams, node.extra, site, scratch);
  node.func = is_function || !by_kernel ? chosen : nullptr;
  node.kern = node.func == nullptr ? objects::as_kernel(chosen) : by_kernel ? nullptr : to_driver(node.kern);
  node.ctx = to_driver(node.ctx);
}

template <class Node>
void translate_operations(Node& node, Scratch& scratch) {
  node.ctx = to_driver(node.ctx);
  if (node.paramArray == nullptr) return;
  scratch.operations.assign(node.paramArray, node.paramArray + node.count);
  for (CUstreamBatchMemOpParams& each : scratch.operations) translate(each);
  node.paramArray = scratch.operations.data();
}

/// For the kinds of which unstick carries some, and leaves others to the driver.
template <class T>
typename T::Handle own_or_drivers(typename T::Handle app_side) {
  if (T* own = objects::handles_differ() ? registry<T>().find({app_side}) : nullptr)
    return own->driver_handle();
  return refuse_orphan(app_side), app_side;
}

/// For a launch that asks to become a device-updatable node of the graph that `stream` is capturing.
void mark_device_updatable(CUstream stream, const Site& site) {
  objects::Stream* known = objects::find_stream({stream}, site.per_thread);
  if (known == nullptr) return;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph driver_side = nullptr;
  DRIVER(cuStreamGetCaptureInfo_v3)
  (known->driver_handle(), &status, nullptr, &driver_side, nullptr, nullptr, nullptr);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  objects::Graph::notes_of({objects::captures::app_graph(*known, driver_side)})
      .blockers.add(objects::GraphBlockers::device_updatable);
}

CUfunction app_function(CUfunction driver_side) {
  return registry<objects::Function>().app_handle_for(driver_side).value;
}

}  // namespace

CUfunction to_driver(CUfunction app_side) {
  objects::Function* known = registry<objects::Function>().find({app_side});
  return known != nullptr ? known->as_run_in(objects::context_of_code()).driver_handle() : app_side;
}

CUdeviceptr to_driver(CUdeviceptr address) { return objects::constants::resolve_written(address); }

CUdeviceptr to_driver_source(CUdeviceptr address) {
  uint64_t resolved = address;
  objects::constants::resolve(resolved);
  return resolved;
}

void refuse_orphan(const void* handle) {
  if (objects::uncarried::is_orphan(address_of(handle)))
    throw driver::Failure(CUDA_ERROR_INVALID_HANDLE, "it ended with its instance");
}

CUarray to_driver(CUarray app_side) { return own_or_drivers<objects::Array>(app_side); }
CUmipmappedArray to_driver(CUmipmappedArray app_side) { return own_or_drivers<objects::Mipmap>(app_side); }
CUmemoryPool to_driver(CUmemoryPool app_side) { return own_or_drivers<objects::Pool>(app_side); }

CUgraph to_driver(CUgraph app_side) {
  objects::Graph* graph = objects::handles_differ() ? registry<objects::Graph>().find({app_side}) : nullptr;
  return graph != nullptr ? graph->driver_handle()
                          : static_cast<CUgraph>(objects::GraphPart::driver_handle_for(app_side));
}

void to_app(CUgraphNode& node) { node = static_cast<CUgraphNode>(objects::GraphPart::app_handle_for(node)); }

void to_app(CUDA_MEMCPY3D& copy) {
  if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY)
    copy.srcArray = registry<objects::Array>().app_handle_for(copy.srcArray).value;
  if (copy.dstMemoryType == CU_MEMORYTYPE_ARRAY)
    copy.dstArray = registry<objects::Array>().app_handle_for(copy.dstArray).value;
}

void to_app(CUDA_RESOURCE_DESC& resource) {
  CUarray& array = resource.res.array.hArray;
  CUmipmappedArray& mipmap = resource.res.mipmap.hMipmappedArray;
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY)
    array = registry<objects::Array>().app_handle_for(array).value;
  if (resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY)
    mipmap = registry<objects::Mipmap>().app_handle_for(mipmap).value;
}

Argument<CUgraph>::~Argument() {
  if (site_.result != CUDA_SUCCESS) return;
  if (objects::Graph* known = objects::Graph::around({app_handle_})) known->mark_used();
}

Argument<CUgraphNode*>::~Argument() {
  if (site_.result != CUDA_SUCCESS || driver_side == nullptr || !objects::handles_differ()) return;
  for (CUgraphNode& each :
       std::span(driver_side, site_.count_out != nullptr ? std::min(room_, *site_.count_out) : 1))
    to_app(each);
}

Argument<const CUgraphNode*>::Argument(const CUgraphNode* given, const Site& site) : driver_side(given) {
  if (given == nullptr || site.count == 0 || !objects::handles_differ()) return;
  for (CUgraphNode each : std::span(given, site.count)) copy_.push_back(to_driver(each));
  driver_side = copy_.data();
}

Argument<CUgraphExecUpdateResultInfo*>::~Argument() {
  if (site_.result != CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE || driver_side == nullptr) return;
  to_app(driver_side->errorNode);
  to_app(driver_side->errorFromNode);
}

CUevent* event_in(CUlaunchAttribute& attribute) {
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT) return &attribute.value.programmaticEvent.event;
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
    return &attribute.value.launchCompletionEvent.event;
  return nullptr;
}

CUevent to_driver_unseen(CUevent app_side) {
  if (objects::Event* event = registry<objects::Event>().find({app_side}))
    event->progress.recorded_unseen = true;
  return to_driver(app_side);
}

void to_app(CUcontext& context) {
  const objects::Context* current = objects::Thread::self().context();
  const bool is_current = current != nullptr && current->is_built_as(context);
  context = (is_current ? current->app_handle() : registry<objects::Context>().app_handle_for(context)).value;
}

void to_app(CUevent& event) { event = registry<objects::Event>().app_handle_for(event).value; }

void to_app(CUDA_KERNEL_NODE_PARAMS_v1& node) { node.func = app_function(node.func); }

void to_app(CUDA_KERNEL_NODE_PARAMS_v2& node) {
  node.func = app_function(node.func);
  node.kern = objects::as_kernel(app_function(objects::as_function(node.kern)));
  to_app(node.ctx);
}

void to_app(CUDA_BATCH_MEM_OP_NODE_PARAMS& node) { to_app(node.ctx); }

void translate(CUlaunchConfig& config, const Site& site, Scratch& scratch) {
  const std::span given(config.attrs, config.attrs != nullptr ? config.numAttrs : 0);
  for (const CUlaunchAttribute& each : given) {
    if (makes_device_updatable(each.id, each.value)) mark_device_updatable(config.hStream, site);
  }
  config.hStream = objects::driver_stream({config.hStream}, site.per_thread);
  if (std::none_of(given.begin(), given.end(), event_in)) return;
  scratch.attributes.assign(given.begin(), given.end());
  config.attrs = scratch.attributes.data();
  for (CUlaunchAttribute& each : scratch.attributes) {
    if (CUevent* event = event_in(each)) *event = to_driver_unseen(*event);
  }
}

void translate(CUDA_KERNEL_NODE_PARAMS_v1& node, const Site& site, Scratch& scratch) {
  translate_kernel(node.func, nullptr, node.kernelParams, node.extra, site, scratch);
}

void translate(CUDA_KERNEL_NODE_PARAMS_v2& node, const Site& site, Scratch& scratch) {
  translate_kernel_node(node, site, scratch);
}

void translate(CUDA_MEMCPY3D& copy, const Site&, Scratch&) {
  check_bounds(copy);
  copy.srcDevice = to_driver_source(copy.srcDevice);
  copy.dstDevice = to_driver(copy.dstDevice);
  translate_arrays(copy);
}

void translate(CUDA_MEMSET_NODE_PARAMS& node, const Site&, Scratch&) {
  check_bounds(node);
  node.dst = to_driver(node.dst);
}

void translate(CUDA_BATCH_MEM_OP_NODE_PARAMS& node, const Site&, Scratch& scratch) {
  translate_operations(node, scratch);
}

void translate(CUstreamBatchMemOpParams& operation) {
  if (objects::has_address(operation)) operation.writeValue.address = to_driver(operation.writeValue.address);
}

void translate(CUgraphNodeParams& node, const Site& site, Scratch& scratch) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return translate_kernel_node(node.kernel, site, scratch);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      node.memcpy.copyCtx = to_driver(node.memcpy.copyCtx);
      return translate(node.memcpy.copyParams, site, scratch);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      check_bounds(node.memset);
      node.memset.ctx = to_driver(node.memset.ctx);
      node.memset.dst = to_driver(node.memset.dst);
      return;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      node.eventWait.event = to_driver(node.eventWait.event);
      return;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      node.eventRecord.event = to_driver_unseen(node.eventRecord.event);
      return;
    case CU_GRAPH_NODE_TYPE_GRAPH:
      node.graph.graph = to_driver(node.graph.graph);
      return;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return translate_operations(node.memOp, scratch);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      node.conditional.ctx = to_driver(node.conditional.ctx);
      return;
    default:
      return;
  }
}

void copy_back(const CUgraphNodeParams& from, CUgraphNodeParams& to) {
  if (from.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) to.alloc.dptr = from.alloc.dptr;
  if (from.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) to.conditional.phGraph_out = from.conditional.phGraph_out;
}

void translate(CUDA_GRAPH_INSTANTIATE_PARAMS& parameters, const Site& site, Scratch&) {
  parameters.hUploadStream = objects::driver_stream({parameters.hUploadStream}, site.per_thread);
}

void copy_back(const CUDA_GRAPH_INSTANTIATE_PARAMS& from, CUDA_GRAPH_INSTANTIATE_PARAMS& to) {
  to.hErrNode_out = from.hErrNode_out;
  to_app(to.hErrNode_out);
  to.result_out = from.result_out;
}

}  // namespace unstick::intercept
