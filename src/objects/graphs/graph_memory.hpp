#pragma once

#include <span>

#include "objects/core/thread.hpp"
#include "objects/memory/allocations.hpp"

namespace unstick::objects {

/// Memory of unstick's, in which one graph places its allocations. A block is given back once no graph,
/// executable, unfinished work or unfreed allocation owns it.
struct GraphBlock {
  Range range;  ///< Empty if the block was given back when its context ended.
  CUdevice device;
  const Context* context;
  std::vector<budget::Charge> charges = {};
};

/// What one allocation node allocates, at the same address in every launch.
struct GraphAllocation {
  Range range;
  std::shared_ptr<GraphBlock> block;
  CUmemPoolProps properties;
  std::vector<CUmemAccessDesc> access;
  std::atomic<bool> is_freed_by_another_graph = false;
};

using GraphAllocations = std::vector<std::shared_ptr<GraphAllocation>>;

}  // namespace unstick::objects

/// The memory of allocation nodes. The driver's own can't keep its address in another instance. An allocation
/// is backed for as long as its block lives, so unlike the driver's it can be reached before the launch and
/// after the free. Whatever can fail throws `driver::Failure`.
namespace unstick::objects::graph_memory {

/// False for memory that has to be left to the driver.
bool serves(const CUmemPoolProps& properties);

std::shared_ptr<GraphBlock> new_block(CUdevice device, size_t size);

/// False if the addresses behind the block are taken.
bool grow(GraphBlock& block, size_t more);

void grant(CUdevice device, std::span<const CUmemAccessDesc> access);

/// An allocation is open, and can be found by its address, until its own graph has a node that frees it.
void mark_open(const std::shared_ptr<GraphAllocation>& allocation);
void mark_closed(const GraphAllocation& allocation);
std::shared_ptr<GraphAllocation> open_at(uint64_t start);

/// What a launch changes outside its graph.
struct Effects {
  GraphAllocations left_allocated;
  GraphAllocations freed;  ///< Of other graphs.

  bool empty() const { return left_allocated.empty() && freed.empty(); }
};
bool may_launch(const Effects& effects, bool frees_first);
void mark_launched(const Effects& effects);

/// Frees what a launch left allocated, behind the work of `stream` if there is one.
void free(uint64_t start, Stream* stream);

/// The allocation that the program is to see at `address`, which lies in `block`.
std::optional<allocations::Allocation> as_shown(allocations::Allocation block, uint64_t address);

/// Narrows a block to the allocation at `address`, if that is live or open.
Range bounds_at(Range block, uint64_t address);

/// Gives back the blocks that were made in a context which has ended, unless they hold a live allocation.
void forget(const Context& context);

/// Gives back the blocks that have no owner. False if there were none.
bool collect();

/// The work of `context` has ended, or of all contexts if it is null.
void forget_work(const Context* context);

uint64_t usage(CUdevice device, CUgraphMem_attribute attribute);
void reset_peak(CUdevice device, CUgraphMem_attribute attribute);

}  // namespace unstick::objects::graph_memory
