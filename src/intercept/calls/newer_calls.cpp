#include "intercept/calls/newer_calls.hpp"

#include <map>
#include "intercept/calls/memory_nodes.hpp"

#include "intercept/calls/streams.hpp"
#include "intercept/calls/transfers.hpp"
#include "report/publish.hpp"
#include "support/mutex.hpp"

namespace unstick::intercept {
namespace {

CUgraph graph_for_app(CUgraph driver_side) {
  if (!objects::handles_differ()) return driver_side;
  const objects::Graph* known = registry<objects::Graph>().find_by_driver_handle(driver_side);
  return known != nullptr ? known->app_handle().value
                          : static_cast<CUgraph>(objects::GraphPart::app_handle_for(driver_side));
}

/// Puts app handles in the driver's description of a node. Throws `driver::Failure`, and says why, if the
/// handles lie in the driver's own memory or the type is unknown.
void describe_for_app(CUgraphNodeParams& node) {
  if (!objects::handles_differ()) return;
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: {
      auto& functions = registry<objects::Function>();
      node.kernel.func = functions.app_handle_for(node.kernel.func).value;
      node.kernel.kern =
          objects::as_kernel(functions.app_handle_for(objects::as_function(node.kernel.kern)).value);
      return to_app(node.kernel.ctx);
    }
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      to_app(node.memcpy.copyCtx);
      return to_app(node.memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return to_app(node.memset.ctx);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return to_app(node.memOp.ctx);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return to_app(node.eventWait.event);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return to_app(node.eventRecord.event);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      node.graph.graph = graph_for_app(node.graph.graph);
      return;
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_HOST:
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return;
    default:
      const std::string why =
          "after a recovery, a graph node of type " + std::to_string(node.type) + " can't be described";
      report::say(why);
      throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, why);
  }
}

struct Recapture {
  CUgraphRecaptureCallback callback;
  void* data;
};

/// The latest recapture of each graph, since the driver may call back at any time until the capture ends.
struct Recaptures {
  Mutex<LockKind::recaptures> mutex;
  std::map<CUgraph, Recapture> by_graph;
};

CUresult relay_mismatch(void* graph, CUgraphNode node, const CUgraphNodeParams* original,
                        const CUgraphNodeParams* recaptured, CUgraphRecaptureStatus status) {
  return caught([&] {
    auto& recaptures = immortal<Recaptures>();
    std::unique_lock lock(recaptures.mutex);
    const Recapture recapture = recaptures.by_graph.at(static_cast<CUgraph>(graph));
    lock.unlock();
    std::array<CUgraphNodeParams, 2> copies{};
    const auto for_app = [](const CUgraphNodeParams* driver_side, CUgraphNodeParams& copy) {
      if (driver_side != nullptr) describe_for_app(copy = *driver_side);
      return driver_side != nullptr ? &copy : nullptr;
    };
    to_app(node);
    return recapture.callback(recapture.data, node, for_app(original, copies[0]),
                              for_app(recaptured, copies[1]), status);
  });
}

}  // namespace

CUresult copy_with_attributes(Target<CUdeviceptr, CUdeviceptr, size_t, CUmemcpyAttributes*, CUstream> target,
                              CUdeviceptr to, CUdeviceptr from, size_t size, CUmemcpyAttributes* attributes,
                              CUstream stream) {
  objects::Stream* known = objects::find_stream({stream}, target.site.per_thread);
  const MayHoldUp may_hold_up(known);
  return queue(target.site, known, [&] {
    const std::array driver_to{to_driver(to)};
    const std::array driver_from{to_driver_source(from)};
    if (first_overrun(driver_to, driver_from, &size)) return overrun_error();
    return target.raw(driver_to[0], driver_from[0], size, attributes, driver_stream(stream, target.site));
  });
}

CUresult copy_box_with_attributes(Target<CUDA_MEMCPY3D_BATCH_OP*, unsigned long long, CUstream> target,
                                  CUDA_MEMCPY3D_BATCH_OP* copy, unsigned long long flags, CUstream stream) {
  std::vector<CUDA_MEMCPY3D_BATCH_OP> batch = translated_batch(copy, 1);
  return first_overrun(batch) ? overrun_error() : Queues::run(target, batch.data(), flags, stream);
}

CUresult get_containing_graph(Target<CUgraphNode, CUgraph*> target, CUgraphNode node, CUgraph* graph) {
  const CUresult result = target(node, graph);
  if (result == CUDA_SUCCESS) *graph = graph_for_app(*graph);
  return result;
}

CUresult get_node_parameters(Target<CUgraphNode, CUgraphNodeParams*> target, CUgraphNode node,
                             CUgraphNodeParams* parameters) {
  const CUresult result = target.raw(to_driver(node), parameters);
  if (result != CUDA_SUCCESS) return result;
  describe_for_app(*parameters);
  describe_memory_node(node, *parameters);
  objects::uncarried::taint(Kind::graph_details, target.site.symbol.name());
  return result;
}

CUresult begin_recapture(
    Target<CUstream, CUstreamCaptureMode, CUgraph, CUgraphRecaptureCallback, void*> target, CUstream stream,
    CUstreamCaptureMode mode, CUgraph graph, CUgraphRecaptureCallback callback, void* data) {
  if (callback != nullptr) {
    auto& recaptures = immortal<Recaptures>();
    const std::lock_guard lock(recaptures.mutex);
    recaptures.by_graph[graph] = {std::exchange(callback, relay_mismatch), std::exchange(data, graph)};
  }
  const CUresult result = BeginsCapture::run(target, stream, mode, graph, callback, data);
  if (result == CUDA_SUCCESS) objects::uncarried::taint(Kind::graph_details, target.site.symbol.name());
  return result;
}

}  // namespace unstick::intercept
