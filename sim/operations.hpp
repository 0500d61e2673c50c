#pragma once

#include <string>

#include "queue.hpp"

/// The kinds of work that can either be queued on a stream or be a node of a graph.
namespace sim {

/// A copy of a kernel's arguments, in both the forms that a launch takes. It points into itself.
struct Arguments {
  std::vector<std::string> values;
  std::vector<void*> pointers;
  std::string packed;
  size_t packed_size = 0;
  std::array<void*, 5> extra{};
};

/// The memory of an allocation node.
struct GraphAllocation {
  explicit GraphAllocation(CUdeviceptr start) : base(start) {}
  GraphAllocation(const GraphAllocation&) = delete;
  GraphAllocation& operator=(const GraphAllocation&) = delete;
  ~GraphAllocation();

  CUdeviceptr base;
};

struct Operation {
  explicit Operation(CUgraphNodeType type) { parameters.type = type; }

  CUgraphNodeParams parameters{};
  std::shared_ptr<Arguments> arguments;  ///< What a kernel's parameters point to.
  int priority = 0;
  int cooperative = 0;
  std::shared_ptr<std::vector<CUstreamBatchMemOpParams>> writes;  ///< What a batch's parameters point to.
  std::shared_ptr<GraphAllocation> allocation;                    ///< What it allocates or frees.
  std::vector<CUgraph> bodies;
};

Operation allocation_operation(const CUDA_MEM_ALLOC_NODE_PARAMS_v2& request);
Operation free_operation(CUdeviceptr address);

/// Null if `address` is not graph memory. Throws if it is, and no launch has left it allocated.
std::shared_ptr<GraphAllocation> free_graph_allocation(CUdeviceptr address);

/// Notes what a launch leaves allocated. Throws if it allocates what is not free, or frees what is.
void launch_memory_nodes(const std::vector<const Operation*>& operations, bool frees_first);

/// The values of the conditional handles of the graph that is running.
using Conditions = std::map<CUgraphConditionalHandle, unsigned>;
Conditions& running_conditions();

/// Checks the launch, and fills in all of its function, kernel and context.
Operation kernel_operation(const CUDA_KERNEL_NODE_PARAMS_v3& launch);

// These throw if the work can't be queued.
Work kernel_work(const Operation& operation);
Work copy_work(const CUDA_MEMCPY3D& copy);
Work fill_work(const CUDA_MEMSET_NODE_PARAMS_v2& fill);

/// Queues or captures it.
void record(CUevent handle, Stream& stream, unsigned flags = 0);
void queue_record(CUevent event, Stream& stream, Positions after = {});
void queue_wait(CUevent event, Stream& stream);

/// What the streams of one capture share.
struct Capture {
  CUgraph graph = nullptr;
  const Stream* origin = nullptr;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  unsigned long long id = next_id();
  bool is_to_given_graph = false;
};

/// Adds a node, if the stream is being captured, and says whether it is.
bool captured(Stream& stream, const Operation& operation);

/// Makes the stream part of `capture`, with its next node behind `nodes`.
void join(Stream& stream, const std::shared_ptr<Capture>& capture, const std::vector<CUgraphNode>& nodes);

}  // namespace sim
