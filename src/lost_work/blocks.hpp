#pragma once

#include <optional>
#include <span>

#include "lost_work/place.hpp"
#include "support/free_ranges.hpp"
#include "support/function_ref.hpp"

/// Which of PyTorch's blocks of memory lost work was to fill. No CUDA calls.
///
/// No call says which block a kernel writes. But an operation allocates its results and then launches, all
/// within one instruction of Python. So a thread's blocks fall into groups, one for each such operation, and
/// if a group's work is lost, so is the group. A block that is only allocated, as by `torch.empty`, is taken
/// to be filled by all the work up to the thread's next allocation or wait.
///
/// Later work may go on to fill a block. So a group whose work had finished is still doubtful, unless its own
/// thread has waited for it or has lost nothing. PyTorch counts its own changes to a tensor, which settles
/// the doubt, but not those of foreign kernels, such as Triton's.
namespace unstick::lost_work::blocks {

/// The worst first, after `intact`. python/hooks has the same numbers.
enum class Verdict {
  intact,
  lost,
  lost_unless_weights,   ///< Doubtful, and not even filled by the instruction that allocated it.
  lost_if_modified,      ///< Doubtful, but whole unless the program has written to it since.
  lost_unless_modified,  ///< Pinned memory, which a lost copy was to fill, and which may be older than that.
};

namespace detail {
inline std::atomic<bool> are_followed = false;
}

/// Nothing below is called until PyTorch has used the GPU.
inline bool are_followed() { return detail::are_followed.load(std::memory_order_relaxed); }
inline void follow() { detail::are_followed = true; }
inline void stop_following() { detail::are_followed = false; }

void record_allocation(Range block);
void record_free(uint64_t start);

/// If this thread allocates a block between these two calls, that storage owns it.
void begin_storage();
void record_storage(uint64_t storage);

/// These are for the calling thread, inside a `CallScope`.
void record_work(objects::Timeline& timeline, Place::Point point);
void record_start_of_capture();
void record_captured_work();
void record_end_of_capture();
void record_rejected_work();
void record_good_wait();

/// When the live block at `start` was allocated.
std::optional<objects::Tick> born(uint64_t start);

/// The live block that holds `address`.
struct Holder {
  uint64_t start;
  objects::Tick born;
  bool is_lost;
};
std::optional<Holder> holder_of(uint64_t address);

/// Visits the live blocks at `starts`, unless a loss of the calling thread's work would put one in doubt
/// anyway.
void for_each_older(std::span<const uint64_t> starts,
                    FunctionRef<void(uint64_t start, objects::Tick born)> visit);

/// The calling thread's blocks from before this are older.
objects::Tick older_before();

struct LatestWork {
  enum class Fate { queued, rejected, captured } fate = Fate::queued;
  Place place;  ///< Of the latest that was queued.
};

/// The calling thread's.
const LatestWork& latest_work();
std::shared_ptr<const LatestWork> shared_latest_work();

/// For an operation that has just ended: its launch was turned away, or was the call that met the fault.
bool was_latest_work_hit();

/// `range` is whole once the work at `place` has finished, and gets `otherwise` if that work is lost. With no
/// timeline, the work is lost already.
void expect(Range range, Place place, Verdict otherwise);

/// Judges every block. Call under an `ExclusiveScope`, while the faulted instance is current.
void record_fault(FunctionRef<bool(const Place&)> has_finished);

/// After `record_fault`: a launch with these arguments, of a kernel that is not PyTorch's own, was lost.
void record_foreign_loss(const objects::Pointers& given);

/// Whether any such launch since the last call may have been given memory to write.
bool take_foreign_loss();

/// For the block that holds `address`, which is thereby found. A doubt is given once, since a program whose
/// block is spared goes on to use it.
Verdict take_verdict(uint64_t address);

/// Visits, once, each lost block that has not been found and that its own operation was to fill. No block is
/// freed meanwhile, so `visit` must not allocate or free one.
void take_unfound(FunctionRef<void(uint64_t storage, uint64_t start)> visit);

/// How many verdicts there have been so far, and whether any has yet to be found.
uint64_t verdicts_so_far();
bool is_any_unfound();

/// Nothing tells when an expected range is freed, so its verdict lasts for one search. This forgets those
/// among that many first verdicts.
void forget_expected(uint64_t verdicts);

}  // namespace unstick::lost_work::blocks
