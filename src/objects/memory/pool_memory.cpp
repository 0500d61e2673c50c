#include "objects/memory/pool_memory.hpp"

#include "objects/memory/arena.hpp"
#include "support/bytes.hpp"

namespace unstick::objects {

PoolMemory::PoolMemory(const CUmemAllocationProp& properties, size_t ceiling)
    : pages_(properties), ceiling_(ceiling) {
  DRIVER(cuDeviceTotalMem_v2).or_throw(&device_size_, properties.location.id);
}

PoolMemory::~PoolMemory() {
  for (const auto& [start, chunk] : chunks_) pages_.unmap(start);
  for (const Range span : spans_) Arena::own().give({span.start, span.size + Arena::step});
}

std::optional<uint64_t> PoolMemory::reuse(size_t size, const Progress* stream) {
  const std::optional<uint64_t> start = find(size, stream, true);
  if (!start) return std::nullopt;
  unused_.take({*start, size});
  forget_frees({*start, size});
  return start;
}

uint64_t PoolMemory::allocate(size_t size, const Progress* stream) {
  if (size > device_size_) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "the GPU is not that large");
  if (const std::optional<uint64_t> start = reuse(size, stream)) return *start;
  unmap_moved_chunks();
  if (!find(size, stream, false)) add_span(size);
  const Range block{find(size, stream, false).value(), size};
  take(block, stream);
  return block.start;
}

bool PoolMemory::allocate_at(Range block) {
  if (!unused_.contains(block) || past_other_streams(block, nullptr) != block.start) return false;
  take(block, nullptr);
  return true;
}

void PoolMemory::take(Range block, const Progress* stream) {
  const size_t before = reserved_;
  unused_.take(block);
  try {
    back(block, stream);
  } catch (...) {
    unused_.give(block);
    trim(before);
    throw;
  }
  forget_frees(block);
  unmap_moved_chunks();
}

void PoolMemory::free(Range block, const Free& when) {
  unused_.give(block);
  if (when.is_pending()) freed_.emplace(block.start, Freed{block, when});
}

void PoolMemory::trim(size_t least) {
  unmap_moved_chunks();
  for (auto each = chunks_.end(); each != chunks_.begin() && reserved_ > least;) {
    const Chunk& chunk = (--each)->second;
    if (reserved_ - least < chunk.range.size || !last_use(chunk, nullptr)) continue;
    pages_.unmap(chunk.range.start);
    forget_frees(chunk.range);
    reserved_ -= chunk.range.size;
    each = chunks_.erase(each);
  }
}

std::optional<uint64_t> PoolMemory::find(size_t size, const Progress* stream, bool must_be_backed) const {
  return unused_.find(size, [&](Range unused) -> std::optional<uint64_t> {
    for (uint64_t start = unused.start; start <= unused.end() - size;) {
      uint64_t next = past_other_streams({start, size}, stream);
      if (next == start && must_be_backed) next = past_gap({start, size});
      if (next == start) return start;
      start = next;
    }
    return std::nullopt;
  });
}

/// Where backing resumes after the first gap in `range`. The start of `range` if it has no gap.
uint64_t PoolMemory::past_gap(Range range) const {
  for (uint64_t address = range.start; address < range.end();) {
    const Chunk* chunk = entry_at(chunks_, address);
    if (chunk == nullptr) {
      const auto next = chunks_.upper_bound(address);
      return next != chunks_.end() ? next->first : ~uint64_t{0};
    }
    address = chunk->range.end();
  }
  return range.start;
}

/// The end of the first part of `range` that another stream may be using. The start of `range` if none is.
uint64_t PoolMemory::past_other_streams(Range range, const Progress* stream) const {
  for (auto each = first_freed_in(range); each != freed_.end() && each->first < range.end(); ++each) {
    const auto& [part, when] = each->second;
    if (when.is_pending() && when.stream.get() != stream) return part.end();
  }
  return range.start;
}

/// The latest pending free in a chunk, if any. Nothing unless `stream` could have the whole chunk.
std::optional<PoolMemory::Free> PoolMemory::last_use(const Chunk& chunk, const Progress* stream) const {
  const Range range = chunk.range;
  if (!chunk.physical || !unused_.contains(range) || past_other_streams(range, stream) != range.start)
    return std::nullopt;
  Free last;
  for (auto each = first_freed_in(range); each != freed_.end() && each->first < range.end(); ++each) {
    const Free& when = each->second.when;
    if (when.is_pending() && when.number > last.number) last = when;
  }
  return last;
}

PoolMemory::FreedByStart::const_iterator PoolMemory::first_freed_in(Range range) const {
  const auto next = freed_.upper_bound(range.start);
  return next != freed_.begin() && std::prev(next)->second.range.contains(range.start) ? std::prev(next)
                                                                                       : next;
}

void PoolMemory::forget_frees(Range range) {
  for (auto each = first_freed_in(range); each != freed_.end() && each->first < range.end();) {
    const Freed freed = each->second;
    each = freed_.erase(each);
    if (freed.range.start < range.start)
      freed_.emplace(freed.range.start,
                     Freed{{freed.range.start, range.start - freed.range.start}, freed.when});
    if (freed.range.end() > range.end())
      freed_.emplace(range.end(), Freed{{range.end(), freed.range.end() - range.end()}, freed.when});
  }
}

void PoolMemory::add_span(size_t least) {
  // A limit on address space may allow only less than usual.
  for (size_t wanted = device_size_;; wanted /= 2) {
    const size_t size = round_up(std::max(wanted, least), step);
    try {
      // The extra page keeps two spans from joining, since they may lie in different reservations.
      spans_.push_back({Arena::own().take(size + Arena::step, step).start, size});
      return unused_.give(spans_.back());
    } catch (const driver::Failure& failure) {
      if (failure.code() != CUDA_ERROR_OUT_OF_MEMORY || wanted <= least) throw;
    }
  }
}

size_t PoolMemory::room_at(uint64_t start) const {
  const auto span =
      std::find_if(spans_.begin(), spans_.end(), [&](Range each) { return each.contains(start); });
  const auto next = chunks_.upper_bound(start);
  return std::min(span->end(), next != chunks_.end() ? next->first : span->end()) - start;
}

void PoolMemory::back(Range block, const Progress* stream) {
  for (uint64_t address = block.start / step * step; address < block.end();) {
    if (const Chunk* chunk = entry_at(chunks_, address)) {
      address = chunk->range.end();
      continue;
    }
    const Range room{address, room_at(address)};
    if (move_chunk_to(room, stream)) continue;
    trim(0);  // Any idle chunk that is left is too large for this gap.
    add_chunk(room, round_up(block.end() - address, step));
  }
}

/// Work that is queued on `stream` may still use the chunk at its old address, so both are mapped for a
/// while.
bool PoolMemory::move_chunk_to(Range room, const Progress* stream) {
  for (auto each = chunks_.rbegin(); each != chunks_.rend(); ++each) {
    Chunk& old = each->second;
    const std::optional<Free> when = old.range.size <= room.size ? last_use(old, stream) : std::nullopt;
    if (!when) continue;
    const Range range{room.start, old.range.size};
    pages_.map(range.start, old.physical);
    chunks_.emplace(range.start, Chunk{range, std::exchange(old.physical, nullptr)});
    old.last_use = *when;
    unused_.take(old.range);
    forget_frees(old.range);
    if (when->is_pending()) freed_.emplace(range.start, Freed{range, *when});
    return true;
  }
  return false;
}

/// Each chunk costs a descriptor, and time at a switch, so chunks grow with the pool. The first are small,
/// because one allocation keeps a whole chunk from being released.
void PoolMemory::add_chunk(Range room, size_t needed) {
  constexpr size_t growth = 16;
  constexpr size_t largest = size_t{1} << 30;
  const size_t usual = std::min(room.size, std::clamp(reserved_ / growth / step * step, step, largest));
  const size_t least = std::min(usual, needed);
  std::shared_ptr<Physical> physical;
  try {
    physical = pages_.create(reserved_ + usual <= ceiling_ ? usual : least);
  } catch (const driver::Failure& failure) {
    if (failure.code() != CUDA_ERROR_OUT_OF_MEMORY || least == usual) throw;
    physical = pages_.create(least);
  }
  pages_.map(room.start, physical);
  reserved_ += physical->size;
  chunks_.emplace(room.start, Chunk{{room.start, physical->size}, physical});
}

void PoolMemory::unmap_moved_chunks() {
  std::erase_if(chunks_, [&](const auto& each) {
    const Chunk& chunk = each.second;
    if (chunk.physical || chunk.last_use.is_pending()) return false;
    pages_.unmap(chunk.range.start);
    unused_.give(chunk.range);
    return true;
  });
}

}  // namespace unstick::objects
