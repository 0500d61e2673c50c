#include "shim/translate.hpp"

#include <span>

#include "state/variables.hpp"

namespace unstick::shim {
namespace {

/// A kernel in a graph counts as launched, since it may be at any time.
void translate_kernel(CUfunction& function, void**& parameters, void**& extra, Scratch& scratch) {
  state::Function* known = registry<state::Function>().find({function});
  if (known == nullptr) return;
  for (const state::Context* context : state::Context::all_active())
    known->kernel().note_launched(context->device());
  const launch::Arguments& arguments = scratch.arguments.emplace(known, parameters, extra);
  function = known->real();
  parameters = arguments.parameters();
  extra = arguments.extra();
}

template <class Node>
void translate_kernel_node(Node& node, Scratch& scratch) {
  CUfunction kernel = state::as_function(node.kern);
  translate_kernel(node.func != nullptr ? node.func : kernel, node.kernelParams, node.extra, scratch);
  node.kern = node.func != nullptr ? to_real(node.kern) : state::as_kernel(kernel);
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

CUevent* event_in(CUlaunchAttribute& attribute) {
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT) return &attribute.value.programmaticEvent.event;
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
    return &attribute.value.launchCompletionEvent.event;
  return nullptr;
}

CUfunction held_function(CUfunction real) { return registry<state::Function>().held_for(real).value; }

}  // namespace

CUdeviceptr to_real(CUdeviceptr address) {
  uint64_t resolved = address;
  if (state::Variable* variable = state::variables::resolve(resolved)) {
    variable->change_escapes([](state::Variable::Escapes& escapes) { escapes.written_unseen = true; });
  }
  return resolved;
}

CUdeviceptr to_real_source(CUdeviceptr address) {
  uint64_t resolved = address;
  state::variables::resolve(resolved);
  return resolved;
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
  config.hStream = state::Stream::real_for({config.hStream}, site.per_thread);
  const std::span given(config.attrs, config.attrs != nullptr ? config.numAttrs : 0);
  if (std::none_of(given.begin(), given.end(), event_in)) return;
  scratch.attributes.assign(given.begin(), given.end());
  config.attrs = scratch.attributes.data();
  for (CUlaunchAttribute& each : scratch.attributes) {
    if (CUevent* event = event_in(each)) *event = to_real_unseen(*event);
  }
}

void translate(CUDA_KERNEL_NODE_PARAMS_v1& node, const Site&, Scratch& scratch) {
  translate_kernel(node.func, node.kernelParams, node.extra, scratch);
}

void translate(CUDA_KERNEL_NODE_PARAMS_v2& node, const Site&, Scratch& scratch) {
  translate_kernel_node(node, scratch);
}

void translate(CUDA_MEMCPY3D& copy, const Site&, Scratch&) {
  copy.srcDevice = to_real_source(copy.srcDevice);
  copy.dstDevice = to_real(copy.dstDevice);
}

void translate(CUDA_MEMSET_NODE_PARAMS& node, const Site&, Scratch&) { node.dst = to_real(node.dst); }

void translate(CUDA_BATCH_MEM_OP_NODE_PARAMS& node, const Site&, Scratch& scratch) {
  translate_operations(node, scratch);
}

void translate(CUstreamBatchMemOpParams& operation) {
  const bool has_address = operation.operation != CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES &&
                           operation.operation != CU_STREAM_MEM_OP_BARRIER;
  if (has_address) operation.writeValue.address = to_real(operation.writeValue.address);
}

void translate(CUgraphNodeParams& node, const Site& site, Scratch& scratch) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return translate_kernel_node(node.kernel, scratch);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      node.memcpy.copyCtx = to_real(node.memcpy.copyCtx);
      return translate(node.memcpy.copyParams, site, scratch);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      node.memset.ctx = to_real(node.memset.ctx);
      node.memset.dst = to_real(node.memset.dst);
      return;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      node.eventWait.event = to_real(node.eventWait.event);
      return;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      node.eventRecord.event = to_real_unseen(node.eventRecord.event);
      return;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return state::uncarried::taint(state::uncarried::Kind::stream_ordered, site.symbol.name());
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
  to.result_out = from.result_out;
}

}  // namespace unstick::shim
