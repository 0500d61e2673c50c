#include "intercept/calls/memory_nodes.hpp"

#include "intercept/work.hpp"

namespace unstick::intercept {
namespace {

namespace graph_memory = objects::graph_memory;

/// A node that is about to be added to a graph of the current instance.
class MemoryNode {
 public:
  /// Throws `driver::Failure`, as the rest do.
  explicit MemoryNode(const NodePlace& place) : graph_(registry<objects::Graph>().find({place.graph})) {
    if (graph_ == nullptr) return;
    if (place.node == nullptr || (place.after == nullptr && place.count != 0))
      throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "a pointer is null");
    for (CUgraphNode each : std::span(place.after, place.count)) after_.push_back(to_driver(each));
    if (place.edge_data != nullptr) edge_data_.assign(place.edge_data, place.edge_data + place.count);
  }

  explicit MemoryNode(objects::Stream& capturing) : stream_(&capturing) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph driver_side = nullptr;
    const CUgraphNode* after = nullptr;
    const CUgraphEdgeData* edge_data = nullptr;
    size_t count = 0;
    DRIVER(cuStreamGetCaptureInfo_v3)
        .or_throw(capturing.driver_handle(), &status, nullptr, &driver_side, &after, &edge_data, &count);
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
      throw driver::Failure(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has failed");
    graph_ = registry<objects::Graph>().find({objects::captures::app_graph(capturing, driver_side)});
    is_swallowed_ = objects::captures::is_invalidated(capturing);
    if (is_swallowed_) return;
    after_.assign(after, after + count);
    if (edge_data != nullptr) edge_data_.assign(edge_data, edge_data + count);
  }

  /// False inside a child graph or a conditional node, where the driver allows no such node.
  bool is_possible() const { return graph_ != nullptr; }

  CUdeviceptr allocate(const CUDA_MEM_ALLOC_NODE_PARAMS& request) {
    const auto made = in_layout([&](objects::GraphLayout& layout) {
      return layout.allocate(request, after_, [&] { return add(); });
    });
    if (part_) part_->notes.allocates = made;
    return made->range.start;
  }

  void free(CUdeviceptr start) {
    const auto freed = in_layout(
        [&](objects::GraphLayout& layout) { return layout.free(start, after_, [&] { return add(); }); });
    if (part_) part_->notes.frees = freed;
  }

  CUgraphNode app_handle() const { return static_cast<CUgraphNode>(part_->app_handle().value); }

 private:
  using Allocation = std::shared_ptr<objects::GraphAllocation>;

  /// A graph whose first such node was refused is still an ordinary graph.
  Allocation in_layout(FunctionRef<Allocation(objects::GraphLayout&)> change) {
    if (graph_->layout) return change(*graph_->layout);
    objects::GraphLayout first;
    Allocation changed = change(first);
    graph_->layout = std::move(first);
    return changed;
  }

  CUgraphNode add() {
    if (is_swallowed_) return nullptr;
    CUgraphNodeParams empty = objects::blank_node(CU_GRAPH_NODE_TYPE_EMPTY);
    CUgraphNode made = nullptr;
    DRIVER(cuGraphAddNode_v2)
        .or_throw(&made, graph_->driver_handle(), after_.empty() ? nullptr : after_.data(),
                  edge_data_.empty() ? nullptr : edge_data_.data(), after_.size(), &empty);
    if (stream_ != nullptr) {
      DRIVER(cuStreamUpdateCaptureDependencies_v2)
          .or_throw(stream_->driver_handle(), &made, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    }
    part_ = objects::Graph::part_in(graph_->app_handle(), made);
    return made;
  }

  objects::Graph* graph_ = nullptr;
  objects::Stream* stream_ = nullptr;
  bool is_swallowed_ = false;  // By a capture that a fault has invalidated.
  std::vector<CUgraphNode> after_;
  std::vector<CUgraphEdgeData> edge_data_;
  std::shared_ptr<objects::GraphPart> part_;
};

/// A captured allocation can be reached from the devices that its pool can.
std::vector<CUmemAccessDesc> peers_of(objects::Pool& pool) {
  int devices = 0;
  DRIVER(cuDeviceGetCount).or_throw(&devices);
  const driver::RelaxedCapture relaxed;
  std::vector<CUmemAccessDesc> access;
  for (CUdevice device = 0; device < devices; ++device) {
    CUmemAccessDesc each{{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_NONE};
    if (device != pool.device())
      DRIVER(cuMemPoolGetAccess)(&each.flags, pool.driver_handle(), &each.location);
    if (each.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) access.push_back(each);
  }
  return access;
}

CUgraphNodeParams described(CUgraphNode node) {
  CUgraphNodeParams parameters = objects::blank_node(CU_GRAPH_NODE_TYPE_EMPTY);
  describe_memory_node(node, parameters);
  return parameters;
}

}  // namespace

CUresult add_allocation_at(const Site& site, const NodePlace& place,
                           const CUDA_MEM_ALLOC_NODE_PARAMS& request, CUdeviceptr& start,
                           FunctionRef<CUresult()> in_driver) {
  MemoryNode node(place);
  if (!node.is_possible() || request.bytesize == 0 || !graph_memory::serves(request.poolProps) ||
      (request.accessDescs == nullptr && request.accessDescCount != 0)) {
    const CUresult result = in_driver();
    if (result == CUDA_SUCCESS) objects::uncarried::taint(Kind::graph_memory, site.symbol.name());
    return result;
  }
  start = node.allocate(request);
  *place.node = node.app_handle();
  return CUDA_SUCCESS;
}

CUresult add_free_at(const NodePlace& place, CUdeviceptr start, FunctionRef<CUresult()> in_driver) {
  MemoryNode node(place);
  if (!node.is_possible() || !objects::allocations::locate(start).is_claimed) return in_driver();
  node.free(start);
  *place.node = node.app_handle();
  return CUDA_SUCCESS;
}

CUresult add_allocation_node(
    Target<CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUDA_MEM_ALLOC_NODE_PARAMS*> target,
    CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
    CUDA_MEM_ALLOC_NODE_PARAMS* request) {
  const auto in_driver = [&] { return target(node, graph, after, count, request); };
  if (request == nullptr) return in_driver();
  return add_allocation_at(target.site, {node, graph, after, nullptr, count}, *request, request->dptr,
                           in_driver);
}

CUresult add_free_node(Target<CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUdeviceptr> target,
                       CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                       CUdeviceptr start) {
  return add_free_at({node, graph, after, nullptr, count}, start,
                     [&] { return target(node, graph, after, count, start); });
}

bool capture_allocation(objects::Stream& stream, objects::Pool& pool, size_t size, CUdeviceptr& start) {
  MemoryNode node(stream);
  CUDA_MEM_ALLOC_NODE_PARAMS request{};
  request.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  request.poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, pool.device()};
  if (!node.is_possible() || !graph_memory::serves(request.poolProps)) return false;
  const std::vector<CUmemAccessDesc> access = peers_of(pool);
  request.accessDescs = access.data();
  request.accessDescCount = access.size();
  request.bytesize = size;
  start = node.allocate(request);
  return true;
}

CUresult free_graph_memory(CUdeviceptr start, objects::Stream* stream) {
  if (stream != nullptr && is_capturing(*stream)) {
    MemoryNode node(*stream);
    if (!node.is_possible()) return CUDA_ERROR_INVALID_VALUE;
    node.free(start);
    return CUDA_SUCCESS;
  }
  graph_memory::free(start, stream);
  return CUDA_SUCCESS;
}

void describe_memory_node(CUgraphNode node, CUgraphNodeParams& parameters) {
  const objects::GraphPart* part =
      objects::GraphPart::any_have_notes() ? registry<objects::GraphPart>().find({node}) : nullptr;
  if (part == nullptr) return;
  if (const objects::GraphAllocation* made = part->notes.allocates.get()) {
    parameters.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    parameters.alloc = {made->properties, made->access.data(), made->access.size(), made->range.size,
                        made->range.start};
  } else if (part->notes.frees) {
    parameters.type = CU_GRAPH_NODE_TYPE_MEM_FREE;
    parameters.free.dptr = part->notes.frees->range.start;
  }
}

CUresult get_node_type(Target<CUgraphNode, CUgraphNodeType*> target, CUgraphNode node,
                       CUgraphNodeType* type) {
  const CUresult result = target(node, type);
  if (result == CUDA_SUCCESS && *type == CU_GRAPH_NODE_TYPE_EMPTY) *type = described(node).type;
  return result;
}

CUresult get_allocation_node(Target<CUgraphNode, CUDA_MEM_ALLOC_NODE_PARAMS*> target, CUgraphNode node,
                             CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  const CUgraphNodeParams known = described(node);
  if (known.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC || parameters == nullptr) return target(node, parameters);
  const auto& made = known.alloc;
  *parameters = {made.poolProps, made.accessDescs, made.accessDescCount, made.bytesize, made.dptr};
  return CUDA_SUCCESS;
}

CUresult get_free_node(Target<CUgraphNode, CUdeviceptr*> target, CUgraphNode node, CUdeviceptr* start) {
  const CUgraphNodeParams known = described(node);
  if (known.type != CU_GRAPH_NODE_TYPE_MEM_FREE || start == nullptr) return target(node, start);
  *start = known.free.dptr;
  return CUDA_SUCCESS;
}

CUresult get_graph_memory(GraphMemoryAttribute target, CUdevice device, CUgraphMem_attribute attribute,
                          void* value) {
  const CUresult result = target.raw(device, attribute, value);
  if (result == CUDA_SUCCESS) *static_cast<cuuint64_t*>(value) += graph_memory::usage(device, attribute);
  return result;
}

CUresult set_graph_memory(GraphMemoryAttribute target, CUdevice device, CUgraphMem_attribute attribute,
                          void* value) {
  const CUresult result = target.raw(device, attribute, value);
  if (result == CUDA_SUCCESS) graph_memory::reset_peak(device, attribute);
  return result;
}

CUresult trim_graph_memory(Target<CUdevice> target, CUdevice device) {
  const CUresult result = target.raw(device);
  if (result == CUDA_SUCCESS) graph_memory::collect();
  return result;
}

}  // namespace unstick::intercept
