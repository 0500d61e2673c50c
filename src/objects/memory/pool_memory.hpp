#pragma once

#include "objects/memory/device_pages.hpp"
#include "support/lowest_fit.hpp"

namespace unstick::objects {

/// The memory of one pool: long spans of addresses, backed in chunks where they are used. An allocation takes
/// the lowest place that fits, and may lie across chunks. Before the pool grows, chunks that hold no
/// allocation are moved to where they are needed. The pool does the locking. Whatever can fail throws
/// `driver::Failure`.
class PoolMemory {
 public:
  /// Every chunk is a multiple of this, which is also the step in which the driver's pools grow.
  static constexpr size_t step = size_t{32} << 20;

  /// How many of one stream's frees have been queued, and how many the GPU has passed.
  struct Progress {
    uint64_t queued = 0;
    uint64_t finished = 0;
  };

  /// A free in the order of a stream. Until the GPU has passed it, only that stream may have the memory.
  struct Free {
    std::shared_ptr<const Progress> stream = nullptr;
    uint64_t number = 0;

    bool is_pending() const { return stream && stream->finished < number; }
  };

  /// Chunks are made no larger than they need be once the pool holds `ceiling` bytes.
  PoolMemory(const CUmemAllocationProp& properties, size_t ceiling);
  ~PoolMemory();

  /// From what is backed already. `stream` may be null.
  std::optional<uint64_t> reuse(size_t size, const Progress* stream);

  /// Backs more addresses if need be.
  uint64_t allocate(size_t size, const Progress* stream);

  /// False if that place is not free.
  bool allocate_at(Range block);

  void free(Range block, const Free& when);

  /// Releases idle chunks, as long as at least `least` bytes remain.
  void trim(size_t least);

  size_t reserved() const { return reserved_; }
  void set_access(CUdevice peer, CUmemAccess_flags flags) { pages_.set_access(peer, flags); }

 private:
  struct Chunk {
    Range range;
    std::shared_ptr<Physical> physical;  ///< Null once the chunk has moved.
    Free last_use = {};                  ///< Of a chunk that has moved. Its mapping stays until then.
  };
  struct Freed {
    Range range;
    Free when;
  };
  using FreedByStart = std::map<uint64_t, Freed>;

  std::optional<uint64_t> find(size_t size, const Progress* stream, bool must_be_backed) const;
  uint64_t past_gap(Range range) const;
  uint64_t past_other_streams(Range range, const Progress* stream) const;
  std::optional<Free> last_use(const Chunk& chunk, const Progress* stream) const;
  FreedByStart::const_iterator first_freed_in(Range range) const;
  void forget_frees(Range range);

  void take(Range block, const Progress* stream);
  void add_span(size_t least);
  size_t room_at(uint64_t start) const;
  void back(Range block, const Progress* stream);
  bool move_chunk_to(Range room, const Progress* stream);
  void add_chunk(Range room, size_t needed);
  void unmap_moved_chunks();

  DevicePages pages_;
  const size_t ceiling_;
  size_t device_size_ = 0;
  size_t reserved_ = 0;
  std::vector<Range> spans_;
  LowestFit unused_;    // Backed or not, and pending or not.
  FreedByStart freed_;  // Parts of `unused_`, whose frees may be pending.
  std::map<uint64_t, Chunk> chunks_;
};

}  // namespace unstick::objects
