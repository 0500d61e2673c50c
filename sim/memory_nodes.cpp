// Nodes that allocate or free. Each allocation has pages of its own for as long as anything refers to it.

#include "graphs.hpp"
#include "memory.hpp"

namespace sim {
namespace {

struct GraphAllocations {
  std::map<CUdeviceptr, std::weak_ptr<GraphAllocation>> all;
  std::map<CUdeviceptr, std::shared_ptr<GraphAllocation>> live;
};

GraphAllocations& graph_allocations() { return immortal<GraphAllocations>(); }

void check_graph_attribute(CUdevice device, CUgraphMem_attribute attribute, const void* value) {
  checked_device(device);
  require(attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH && value != nullptr);
}

}  // namespace

GraphAllocation::~GraphAllocation() {
  regions().erase(base);
  graph_allocations().all.erase(base);
}

Operation allocation_operation(const CUDA_MEM_ALLOC_NODE_PARAMS_v2& request) {
  const CUdevice device = device_at(request.poolProps.location);
  Region& region = allocate(Region::Kind::pooled, request.bytesize, primary_context(device));
  region.context = nullptr;
  region.granted[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  Operation operation(CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  operation.parameters.alloc = request;
  operation.parameters.alloc.dptr = region.base;
  operation.allocation = std::make_shared<GraphAllocation>(region.base);
  graph_allocations().all[region.base] = operation.allocation;
  return operation;
}

Operation free_operation(CUdeviceptr address) {
  require(graph_allocations().all.contains(address));
  Operation operation(CU_GRAPH_NODE_TYPE_MEM_FREE);
  operation.parameters.free.dptr = address;
  operation.allocation = graph_allocations().all.at(address).lock();
  return operation;
}

std::shared_ptr<GraphAllocation> free_graph_allocation(CUdeviceptr address) {
  if (!graph_allocations().all.contains(address)) return nullptr;
  require(graph_allocations().live.contains(address));
  return std::move(graph_allocations().live.extract(address).mapped());
}

void launch_memory_nodes(const std::vector<const Operation*>& operations, bool frees_first) {
  auto live = graph_allocations().live;
  for (const Operation* each : operations) {
    if (each->parameters.type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
      require(live.erase(each->allocation->base) != 0);
    } else {
      require(live.emplace(each->allocation->base, each->allocation).second || frees_first);
    }
  }
  graph_allocations().live = live;
}

SIM_API cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  return enter(__func__, [&] {
    check_graph_attribute(device, attribute, value);
    cuuint64_t bytes = 0;
    for (const auto& [base, allocation] : graph_allocations().all)
      bytes += region_at(base)->device == device ? region_at(base)->size : 0;
    *static_cast<cuuint64_t*>(value) = bytes;
  });
}

SIM_API cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  return enter(__func__, [&] {
    check_graph_attribute(device, attribute, value);
    require(attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH || attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    require(*static_cast<cuuint64_t*>(value) == 0);
  });
}

SIM_API cuDeviceGraphMemTrim(CUdevice device) {
  return enter(__func__, [&] { checked_device(device); });
}

}  // namespace sim
