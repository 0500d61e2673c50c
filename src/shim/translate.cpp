#include "shim/translate.hpp"

#include <span>

#include "shim/bounds.hpp"
#include "state/constants.hpp"

namespace unstick::shim {
namespace {

/// Returns whether `function` is now a `CUfunction`.
bool translate_kernel(CUfunction& function, CUcontext context, void**& parameters, void**& extra,
                      const Site& site, Scratch& scratch) {
  state::Function* known = registry<state::Function>().find({function});
  if (known == nullptr) return false;
  state::Context* named = context != nullptr ? registry<state::Context>().find({context}) : nullptr;
  known = &known->as_run_in(named != nullptr && named->is_active() ? named : state::context_of_code());
  known->note_in_graph(site.names_graph);
  scratch.arguments = std::make_unique<state::Arguments>(known, parameters, extra);
  function = known->real();
  parameters = scratch.arguments->parameters();
  extra = scratch.arguments->extra();
  return known->context() != nullptr;
}

template <class Node>
void translate_kernel_node(Node& node, const Site& site, Scratch& scratch) {
  const bool by_kernel = node.func == nullptr;
  CUfunction chosen = by_kernel ? state::as_function(node.kern) : node.func;
  const bool is_function = translate_kernel(chosen, node.ctx, node.kernelParams, node.extra, site, scratch);
  node.func = is_function || !by_kernel ? chosen : nullptr;
  node.kern = node.func == nullptr ? state::as_kernel(chosen) : by_kernel ? nullptr : to_real(node.kern);
  node.ctx = to_real(node.ctx);
}

template <class Node>
void translate_operations(Node& node, Scratch& scratch) {
  node.ctx = to_real(node.ctx);
  if (node.paramArray == nullptr) return;
  scratch.operations.assign(node.paramArray, node.paramArray + node.count);
  for (CUstreamBatchMemOpParams& each : scratch.operations) translate(each);
  node.paramArray = scratch.operations.data();
}

/// For the kinds of which unstick carries some, and leaves others to the driver.
template <class T>
typename T::Handle own_or_drivers(typename T::Handle held) {
  if (T* own = state::handles_differ() ? registry<T>().find({held}) : nullptr) return own->real();
  return refuse_orphan(held), held;
}

/// For a launch that asks to become such a node of the graph that `stream` is capturing.
void note_device_updatable(CUstream stream, const Site& site) {
  state::Stream* known = state::Stream::find({stream}, site.per_thread);
  if (known == nullptr) return;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph real = nullptr;
  DRIVER(cuStreamGetCaptureInfo_v3)(known->real(), &status, nullptr, &real, nullptr, nullptr, nullptr);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  state::Graph::notes_of({state::captures::held_graph(*known, real)})
      .obstacles.add(state::GraphObstacles::device_updatable);
}

CUfunction held_function(CUfunction real) { return registry<state::Function>().held_for(real).value; }

}  // namespace

CUfunction to_real(CUfunction held) {
  state::Function* known = registry<state::Function>().find({held});
  return known != nullptr ? known->as_run_in(state::context_of_code()).real() : held;
}

CUdeviceptr to_real(CUdeviceptr address) { return state::constants::resolve_written(address); }

CUdeviceptr to_real_source(CUdeviceptr address) {
  uint64_t resolved = address;
  state::constants::resolve(resolved);
  return resolved;
}

void refuse_orphan(const void* handle) {
  if (state::uncarried::is_orphan(address_of(handle)))
    throw driver::Failure(CUDA_ERROR_INVALID_HANDLE, "it ended with its instance");
}

CUarray to_real(CUarray held) { return own_or_drivers<state::Array>(held); }
CUmipmappedArray to_real(CUmipmappedArray held) { return own_or_drivers<state::Mipmap>(held); }
CUmemoryPool to_real(CUmemoryPool held) { return own_or_drivers<state::Pool>(held); }

CUgraph to_real(CUgraph held) {
  state::Graph* graph = state::handles_differ() ? registry<state::Graph>().find({held}) : nullptr;
  return graph != nullptr ? graph->real() : static_cast<CUgraph>(state::GraphPart::real_for(held));
}

void to_held(CUgraphNode& node) { node = static_cast<CUgraphNode>(state::GraphPart::held_for(node)); }

void to_held(CUDA_MEMCPY3D& copy) {
  if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY)
    copy.srcArray = registry<state::Array>().held_for(copy.srcArray).value;
  if (copy.dstMemoryType == CU_MEMORYTYPE_ARRAY)
    copy.dstArray = registry<state::Array>().held_for(copy.dstArray).value;
}

void to_held(CUDA_RESOURCE_DESC& resource) {
  CUarray& array = resource.res.array.hArray;
  CUmipmappedArray& mipmap = resource.res.mipmap.hMipmappedArray;
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) array = registry<state::Array>().held_for(array).value;
  if (resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY)
    mipmap = registry<state::Mipmap>().held_for(mipmap).value;
}

Argument<CUgraph>::~Argument() {
  if (site_.result != CUDA_SUCCESS) return;
  if (state::Graph* known = state::Graph::around({held_})) known->note_used();
}

Argument<CUgraphNode*>::~Argument() {
  if (site_.result != CUDA_SUCCESS || real == nullptr || !state::handles_differ()) return;
  for (CUgraphNode& each :
       std::span(real, site_.count_out != nullptr ? std::min(room_, *site_.count_out) : 1))
    to_held(each);
}

Argument<const CUgraphNode*>::Argument(const CUgraphNode* given, const Site& site) : real(given) {
  if (given == nullptr || site.count == 0 || !state::handles_differ()) return;
  for (CUgraphNode each : std::span(given, site.count)) copy_.push_back(to_real(each));
  real = copy_.data();
}

Argument<CUgraphExecUpdateResultInfo*>::~Argument() {
  if (site_.result != CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE || real == nullptr) return;
  to_held(real->errorNode);
  to_held(real->errorFromNode);
}

CUevent* event_in(CUlaunchAttribute& attribute) {
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT) return &attribute.value.programmaticEvent.event;
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
    return &attribute.value.launchCompletionEvent.event;
  return nullptr;
}

CUevent to_real_unseen(CUevent held) {
  if (state::Event* event = registry<state::Event>().find({held})) event->milestone.recorded_unseen = true;
  return to_real(held);
}

void to_held(CUcontext& context) {
  const state::Context* current = state::Thread::self().context();
  const bool is_current = current != nullptr && current->is_built_as(context);
  context = (is_current ? current->held() : registry<state::Context>().held_for(context)).value;
}

void to_held(CUevent& event) { event = registry<state::Event>().held_for(event).value; }

void to_held(CUDA_KERNEL_NODE_PARAMS_v1& node) { node.func = held_function(node.func); }

void to_held(CUDA_KERNEL_NODE_PARAMS_v2& node) {
  node.func = held_function(node.func);
  node.kern = state::as_kernel(held_function(state::as_function(node.kern)));
  to_held(node.ctx);
}

void to_held(CUDA_BATCH_MEM_OP_NODE_PARAMS& node) { to_held(node.ctx); }

void translate(CUlaunchConfig& config, const Site& site, Scratch& scratch) {
  const std::span given(config.attrs, config.attrs != nullptr ? config.numAttrs : 0);
  for (const CUlaunchAttribute& each : given) {
    if (makes_device_updatable(each.id, each.value)) note_device_updatable(config.hStream, site);
  }
  config.hStream = state::Stream::real_for({config.hStream}, site.per_thread);
  if (std::none_of(given.begin(), given.end(), event_in)) return;
  scratch.attributes.assign(given.begin(), given.end());
  config.attrs = scratch.attributes.data();
  for (CUlaunchAttribute& each : scratch.attributes) {
    if (CUevent* event = event_in(each)) *event = to_real_unseen(*event);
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
  copy.srcDevice = to_real_source(copy.srcDevice);
  copy.dstDevice = to_real(copy.dstDevice);
  translate_arrays(copy);
}

void translate(CUDA_MEMSET_NODE_PARAMS& node, const Site&, Scratch&) {
  check_bounds(node);
  node.dst = to_real(node.dst);
}

void translate(CUDA_BATCH_MEM_OP_NODE_PARAMS& node, const Site&, Scratch& scratch) {
  translate_operations(node, scratch);
}

void translate(CUstreamBatchMemOpParams& operation) {
  if (state::has_address(operation)) operation.writeValue.address = to_real(operation.writeValue.address);
}

void translate(CUgraphNodeParams& node, const Site& site, Scratch& scratch) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return translate_kernel_node(node.kernel, site, scratch);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      node.memcpy.copyCtx = to_real(node.memcpy.copyCtx);
      return translate(node.memcpy.copyParams, site, scratch);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      check_bounds(node.memset);
      node.memset.ctx = to_real(node.memset.ctx);
      node.memset.dst = to_real(node.memset.dst);
      return;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      node.eventWait.event = to_real(node.eventWait.event);
      return;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      node.eventRecord.event = to_real_unseen(node.eventRecord.event);
      return;
    case CU_GRAPH_NODE_TYPE_GRAPH:
      node.graph.graph = to_real(node.graph.graph);
      return;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return translate_operations(node.memOp, scratch);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      node.conditional.ctx = to_real(node.conditional.ctx);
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
  parameters.hUploadStream = state::Stream::real_for({parameters.hUploadStream}, site.per_thread);
}

void copy_back(const CUDA_GRAPH_INSTANTIATE_PARAMS& from, CUDA_GRAPH_INSTANTIATE_PARAMS& to) {
  to.hErrNode_out = from.hErrNode_out;
  to_held(to.hErrNode_out);
  to.result_out = from.result_out;
}

}  // namespace unstick::shim
