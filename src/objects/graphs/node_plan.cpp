#include "objects/graphs/node_plan.hpp"

#include <cstring>

#include "objects/code/arguments.hpp"
#include "objects/code/constants.hpp"
#include "objects/core/thread.hpp"
#include "objects/graphs/graph_shape.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/mappings.hpp"
#include "support/bytes.hpp"

namespace unstick::objects {
namespace {

template <class Typed, class Getter>
CUgraphNodeParams read_as(Getter getter, CUgraphNode node) {
  Typed typed{};
  getter.or_throw(node, &typed);
  return general(typed);
}

/// The driver doesn't say which context a copy or a fill belongs to. A context that owns the memory will do.
Context* context_for(uint64_t address) {
  const auto allocation = allocations::locate(address).allocation;
  if (allocation && allocation->context != nullptr && allocation->on_device) return allocation->context;
  const auto mapping = mappings::at(address);
  const CUmemLocation location =
      mapping && mapping->physical ? mapping->physical->properties.location : CUmemLocation{};
  for (Context* each : Context::all_active()) {
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == each->device()) return each;
  }
  return nullptr;
}

template <class T>
std::shared_ptr<T> still_there(const std::weak_ptr<T>& object) {
  if (auto alive = object.lock()) return alive;
  throw driver::Failure(CUDA_ERROR_INVALID_HANDLE, "something that the graph uses has been destroyed");
}

Context* any_context() {
  if (Context* current = Thread::self().active_context()) return current;
  const std::vector<Context*> active = Context::all_active();
  return active.empty() ? nullptr : active.front();
}

/// A node outlives its event, and must keep its type so that it can be updated or given another. The
/// placeholder event lasts as long as the current context does.
CUevent event_or_placeholder(const std::weak_ptr<Event>& event) {
  if (const std::shared_ptr<Event> alive = event.lock()) return alive->driver_handle();
  CUevent made = nullptr;
  DRIVER(cuEventCreate).or_throw(&made, CU_EVENT_DISABLE_TIMING);
  return made;
}

}  // namespace

CUgraphNodeParams general(const CUDA_KERNEL_NODE_PARAMS_v1& kernel) {
  CUgraphNodeParams node = blank_node(CU_GRAPH_NODE_TYPE_KERNEL);
  std::memcpy(&node.kernel, &kernel, sizeof kernel);  // Each version only adds to the end.
  return node;
}

CUgraphNodeParams general(const CUDA_KERNEL_NODE_PARAMS_v2& kernel) {
  CUgraphNodeParams node = blank_node(CU_GRAPH_NODE_TYPE_KERNEL);
  std::memcpy(&node.kernel, &kernel, sizeof kernel);
  return node;
}

CUgraphNodeParams general(const CUDA_MEMCPY3D& copy, CUcontext context) {
  CUgraphNodeParams node = blank_node(CU_GRAPH_NODE_TYPE_MEMCPY);
  node.memcpy = {0, 0, context, copy};
  return node;
}

CUgraphNodeParams general(const CUDA_MEMSET_NODE_PARAMS& fill, CUcontext context) {
  CUgraphNodeParams node = blank_node(CU_GRAPH_NODE_TYPE_MEMSET);
  node.memset = {fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height, context};
  return node;
}

CUgraphNodeParams general(const CUDA_HOST_NODE_PARAMS& host) {
  CUgraphNodeParams node = blank_node(CU_GRAPH_NODE_TYPE_HOST);
  node.host = {host.fn, host.userData};
  return node;
}

CUgraphNodeParams general(const CUDA_BATCH_MEM_OP_NODE_PARAMS& batch) {
  CUgraphNodeParams node = blank_node(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
  node.memOp.ctx = batch.ctx;
  node.memOp.count = batch.count;
  node.memOp.paramArray = batch.paramArray;
  node.memOp.flags = batch.flags;
  return node;
}

CUgraphNodeParams NodePlan::read(CUgraphNode node) {
  CUgraphNodeParams found = blank_node(graph_shape::type_of(node));
  switch (found.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return read_as<CUDA_KERNEL_NODE_PARAMS_v2>(DRIVER(cuGraphKernelNodeGetParams_v2), node);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return read_as<CUDA_MEMCPY3D>(DRIVER(cuGraphMemcpyNodeGetParams), node);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return read_as<CUDA_MEMSET_NODE_PARAMS>(DRIVER(cuGraphMemsetNodeGetParams), node);
    case CU_GRAPH_NODE_TYPE_HOST:
      return read_as<CUDA_HOST_NODE_PARAMS>(DRIVER(cuGraphHostNodeGetParams), node);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return read_as<CUDA_BATCH_MEM_OP_NODE_PARAMS>(DRIVER(cuGraphBatchMemOpNodeGetParams), node);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      DRIVER(cuGraphEventWaitNodeGetEvent).or_throw(node, &found.eventWait.event);
      return found;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      DRIVER(cuGraphEventRecordNodeGetEvent).or_throw(node, &found.eventRecord.event);
      return found;
    default:
      return found;
  }
}

NodePlan::NodePlan(const CUgraphNodeParams& parameters, Owners& owners) : parameters_(parameters) {
  switch (parameters.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      keep_kernel(owners);
      break;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      keep_copy(owners);
      break;
    case CU_GRAPH_NODE_TYPE_MEMSET:
      context_ = parameters.memset.ctx != nullptr ? owners.of<Context>(parameters.memset.ctx).get()
                                                  : context_for(parameters.memset.dst);
      parameters_.memset.dst = constants::lasting(parameters.memset.dst);
      break;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      context_ = owners.of<Context>(parameters.memOp.ctx).get();
      operations_.assign(parameters.memOp.paramArray, parameters.memOp.paramArray + parameters.memOp.count);
      for (CUstreamBatchMemOpParams& each : operations_) {
        if (has_address(each)) each.writeValue.address = constants::lasting(each.writeValue.address);
      }
      break;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      event_ = owners.of<Event>(parameters.eventWait.event);
      break;
    default:
      break;
  }
}

void NodePlan::list_launch(std::vector<NodeLaunch>& into) const {
  if (type() != CU_GRAPH_NODE_TYPE_KERNEL) return;
  const CUDA_KERNEL_NODE_PARAMS_v3& node = parameters_.kernel;
  const std::shared_ptr<Function> function = function_.lock();
  const Launch launch{function ? &function->kernel().name() : nullptr,
                      {node.gridDimX, node.gridDimY, node.gridDimZ},
                      {node.blockDimX, node.blockDimY, node.blockDimZ}};
  into.push_back({launch, function, arguments_, node.sharedMemBytes});
}

void NodePlan::keep_kernel(Owners& owners) {
  const CUDA_KERNEL_NODE_PARAMS_v3& node = parameters_.kernel;
  const std::shared_ptr<Function> function = owners.of<Function>(node.func);
  const std::shared_ptr<Function> kernel = owners.of<Function>(as_function(node.kern));
  const std::shared_ptr<Function>& either = function ? function : kernel;
  const auto* layout = either ? either->kernel().known_parameters() : nullptr;
  if (layout == nullptr) return;
  function_ = either;
  kernel_ = kernel;
  context_ = either->context() != nullptr ? either->context() : owners.of<Context>(node.ctx).get();

  are_packed_ = node.kernelParams == nullptr;
  if (are_packed_) arguments_ = packed_in(node.extra);
  for (size_t i = 0; i < layout->size() && !are_packed_; ++i) {
    const auto [offset, size] = (*layout)[i];
    arguments_.resize(offset);
    arguments_.append(static_cast<const char*>(node.kernelParams[i]), size);
  }
  for (size_t offset = 0; offset + sizeof(uint64_t) <= arguments_.size(); offset += sizeof(uint64_t)) {
    const uint64_t word = constants::lasting(load_unaligned<uint64_t>(&arguments_[offset]));
    std::memcpy(&arguments_[offset], &word, sizeof word);
  }
}

void NodePlan::keep_copy(Owners& owners) {
  CUDA_MEMCPY3D& copy = parameters_.memcpy.copyParams;
  context_ = owners.of<Context>(parameters_.memcpy.copyCtx).get();
  if (context_ == nullptr) context_ = context_for(copy.dstDevice);
  if (context_ == nullptr) context_ = context_for(copy.srcDevice);
  if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY) source_ = owners.of<Array>(copy.srcArray);
  if (copy.dstMemoryType == CU_MEMORYTYPE_ARRAY) destination_ = owners.of<Array>(copy.dstArray);
  copy.srcDevice = constants::lasting(copy.srcDevice);
  copy.dstDevice = constants::lasting(copy.dstDevice);
}

bool NodePlan::names_freed_memory() const {
  const auto is_freed = [](CUmemorytype type, const void* host, CUdeviceptr device) {
    const allocations::Place place =
        allocations::locate(type == CU_MEMORYTYPE_HOST ? address_of(host) : device);
    return type != CU_MEMORYTYPE_ARRAY && place.is_claimed && !place.allocation;
  };
  if (type() == CU_GRAPH_NODE_TYPE_MEMSET)
    return is_freed(CU_MEMORYTYPE_DEVICE, nullptr, parameters_.memset.dst);
  const CUDA_MEMCPY3D& copy = parameters_.memcpy.copyParams;
  return type() == CU_GRAPH_NODE_TYPE_MEMCPY && (is_freed(copy.srcMemoryType, copy.srcHost, copy.srcDevice) ||
                                                 is_freed(copy.dstMemoryType, copy.dstHost, copy.dstDevice));
}

void NodePlan::with_parameters(FunctionRef<void(CUgraphNodeParams&)> use) const {
  Context* context = context_ != nullptr ? context_ : any_context();
  std::optional<driver::ScopedContext> scope;
  if (context != nullptr) scope.emplace(context->driver_handle());
  CUcontext driver_context = context != nullptr ? context->driver_handle() : nullptr;

  CUgraphNodeParams node = parameters_;
  std::vector<CUstreamBatchMemOpParams> operations = operations_;
  if (node.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    node.kernel.ctx = driver_context;
    return with_kernel(node, use);
  }
  if (node.type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    CUDA_MEMCPY3D& copy = node.memcpy.copyParams;
    node.memcpy.copyCtx = driver_context;
    if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY) copy.srcArray = still_there(source_)->driver_handle();
    if (copy.dstMemoryType == CU_MEMORYTYPE_ARRAY) copy.dstArray = still_there(destination_)->driver_handle();
    uint64_t source = copy.srcDevice;
    constants::resolve(source);
    copy.srcDevice = source;
    copy.dstDevice = constants::resolve_written(copy.dstDevice);
  } else if (node.type == CU_GRAPH_NODE_TYPE_MEMSET) {
    node.memset.ctx = driver_context;
    node.memset.dst = constants::resolve_written(node.memset.dst);
  } else if (node.type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) {
    for (CUstreamBatchMemOpParams& each : operations) {
      if (has_address(each)) each.writeValue.address = constants::resolve_written(each.writeValue.address);
    }
    node.memOp.ctx = driver_context;
    node.memOp.paramArray = operations.data();
  } else if (graph_shape::is_event(node.type)) {
    node.eventWait.event = event_or_placeholder(event_);
  }
  use(node);
}

void NodePlan::with_kernel(CUgraphNodeParams& parameters, FunctionRef<void(CUgraphNodeParams&)> use) const {
  const std::shared_ptr<Function> function = still_there(function_);
  // The driver names the function and the kernel when asked about the node, so both must be known by their
  // new handles.
  if (const std::shared_ptr<Function> kernel = kernel_.lock()) kernel->driver_handle();
  function->mark_in_graph();

  std::string values = arguments_;
  size_t size = values.size();
  std::vector<void*> pointers;
  if (are_packed_ && size > 0) {
    pointers = {CU_LAUNCH_PARAM_BUFFER_POINTER, values.data(), CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                CU_LAUNCH_PARAM_END};
  } else if (!are_packed_) {
    for (const Kernel::Parameter& each : function->kernel().parameters(*function))
      pointers.push_back(&values[each.offset]);
  }
  const Arguments arguments(function.get(), are_packed_ ? nullptr : pointers.data(),
                            are_packed_ ? pointers.data() : nullptr);
  CUDA_KERNEL_NODE_PARAMS_v3& node = parameters.kernel;
  node.func = function->context() != nullptr ? function->driver_handle() : nullptr;
  node.kern = function->context() != nullptr ? nullptr : as_kernel(function->driver_handle());
  node.kernelParams = arguments.parameters();
  node.extra = arguments.extra();
  use(parameters);
}

}  // namespace unstick::objects
