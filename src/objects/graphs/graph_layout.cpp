#include "objects/graphs/graph_layout.hpp"

#include "objects/graphs/graph_shape.hpp"
#include "support/bytes.hpp"

namespace unstick::objects {

GraphLayout::Ancestry GraphLayout::look_behind(Nodes after) {
  if (std::exchange(generation_, driver::generation()) != driver::generation()) {
    gaps_.clear();
    searched_.clear();
  }
  Ancestry found;
  for (std::vector<CUgraphNode> next(after.begin(), after.end()); !next.empty();) {
    CUgraphNode node = next.back();
    next.pop_back();
    if (searched_.contains(node) || !found.nodes.insert(node).second) continue;
    const auto listed = gaps_.find(node);
    if (listed == gaps_.end()) {
      for (CUgraphNode each : graph_shape::dependencies_of(node).nodes) next.push_back(each);
    } else if (found.gaps.empty()) {
      found.gaps = listed->second;
    } else {
      for (const Gap& each : listed->second) give(found.gaps, each);
    }
  }
  return found;
}

void GraphLayout::pass_on(Ancestry ancestry, CUgraphNode heir) {
  if (heir == nullptr) return;
  for (CUgraphNode each : ancestry.nodes) gaps_.erase(each);
  searched_.merge(ancestry.nodes);
  gaps_[heir] = std::move(ancestry.gaps);
}

void GraphLayout::give(Gaps& gaps, Gap gap) {
  const auto adjoin = [](const Gap& low, const Gap& high) {
    return low.block == high.block && low.range.end() == high.range.start;
  };
  auto next = std::partition_point(gaps.begin(), gaps.end(),
                                   [&](const Gap& each) { return each.range.start < gap.range.start; });
  if (next != gaps.end() && adjoin(gap, *next)) {
    gap.range.size += next->range.size;
    next = gaps.erase(next);
  }
  if (next != gaps.begin() && adjoin(*std::prev(next), gap)) {
    std::prev(next)->range.size += gap.range.size;
  } else {
    gaps.insert(next, std::move(gap));
  }
}

/// The newest block grows if it can, so that a gap at its end is not wasted.
GraphLayout::Gap GraphLayout::take_more(Gaps& gaps, CUdevice device, size_t size) {
  std::shared_ptr<GraphBlock>& block = newest_[device];
  if (block) {
    const uint64_t end = block->range.end();
    const auto last = std::find_if(gaps.begin(), gaps.end(), [&](const Gap& each) {
      return each.block == block && each.range.end() == end;
    });
    const size_t spare = last != gaps.end() ? last->range.size : 0;
    if (graph_memory::grow(*block, size - spare)) {
      if (last != gaps.end()) gaps.erase(last);
      return {{end - spare, size}, block};
    }
  }
  block = graph_memory::new_block(device, size);
  return {block->range, block};
}

GraphLayout::Gap GraphLayout::take(Gaps& gaps, CUdevice device, size_t size) {
  auto best = gaps.end();
  for (auto each = gaps.begin(); each != gaps.end(); ++each) {
    const bool suits =
        each->block->device == device && each->block->range.size != 0 && each->range.size >= size;
    if (suits && (best == gaps.end() || each->range.size < best->range.size)) best = each;
  }
  if (best == gaps.end()) return take_more(gaps, device, size);
  Gap taken{{best->range.start, size}, best->block};
  best->range = {taken.range.end(), best->range.size - size};
  if (best->range.size == 0) gaps.erase(best);
  return taken;
}

std::shared_ptr<GraphAllocation> GraphLayout::allocate(const CUDA_MEM_ALLOC_NODE_PARAMS& request, Nodes after,
                                                       AddNode add) {
  const size_t size = round_up(request.bytesize, Heap::alignment);
  if (size < request.bytesize) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "no memory is that large");
  Ancestry ancestry = look_behind(after);
  const Gap place = take(ancestry.gaps, request.poolProps.location.id, size);
  auto made = std::make_shared<GraphAllocation>();
  made->range = {place.range.start, request.bytesize};
  made->block = place.block;
  made->properties = request.poolProps;
  made->access.assign(request.accessDescs, request.accessDescs + request.accessDescCount);
  graph_memory::grant(place.block->device, made->access);
  pass_on(std::move(ancestry), add());
  graph_memory::mark_open(made);
  return unfreed_[place.range.start] = made;
}

std::shared_ptr<GraphAllocation> GraphLayout::free(uint64_t start, Nodes after, AddNode add) {
  std::shared_ptr<GraphAllocation> freed = graph_memory::open_at(start);
  const bool is_own = unfreed_.contains(start);
  if (!freed || freed_for_others_.contains(freed) || (is_own && freed->is_freed_by_another_graph))
    throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "the graph has no such allocation to free");
  Ancestry ancestry = look_behind(after);
  CUgraphNode node = add();
  if (is_own) {
    give(ancestry.gaps, {{start, round_up(freed->range.size, Heap::alignment)}, freed->block});
    graph_memory::mark_closed(*freed);
    unfreed_.erase(start);
  } else {
    freed->is_freed_by_another_graph = true;
    freed_for_others_.insert(freed);
  }
  pass_on(std::move(ancestry), node);
  return freed;
}

}  // namespace unstick::objects
