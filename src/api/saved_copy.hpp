#pragma once

#include <span>

#include "api/attempt_stream.hpp"
#include "objects/memory/snapshot_memory.hpp"

namespace unstick::api {

/// Room for a copy of an attempt's buffers.
class SavedCopy {
 public:
  /// Throws `Failure` unless each buffer is device memory of the attempt stream's GPU, and there is room.
  SavedCopy(std::span<const unstick_buffer> buffers, const AttemptStream& work_stream);
  SavedCopy(const SavedCopy&) = delete;
  SavedCopy& operator=(const SavedCopy&) = delete;
  ~SavedCopy();

  bool is_empty() const { return !block_; }

  /// False if some allocation has been freed, so that its addresses may be another's.
  bool is_all_there() const;

  /// Each queues its copies on the attempt stream.
  CUresult save() const { return copy(true); }
  CUresult restore() const { return copy(false); }

 private:
  CUresult copy(bool is_saving) const;

  std::vector<Range> buffers_;         // The program may change its list during the work.
  std::vector<uint64_t> allocations_;  // The id of each buffer's allocation.
  CUstream stream_;
  std::optional<objects::snapshot_memory::Block> block_;
};

}  // namespace unstick::api
