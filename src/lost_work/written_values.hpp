#pragma once

#include "objects/core/timeline.hpp"
#include "support/free_ranges.hpp"
#include "support/function_ref.hpp"

/// The words that `cuStreamWriteValue` was to write. A stream that waits for a lost write would hang, and a
/// lost kernel or copy may have been meant to write any word.
namespace unstick::lost_work::written_values {

/// For a write that has just been queued on `timeline`, or else turned away.
void note(uint64_t address, objects::Timeline& timeline, bool was_queued);

/// A copy or a fill has been queued since a fault. A large one is not taken for a signal.
void record_transfer(Range to);

/// All writes that are unfinished are lost.
void record_fault();

/// Whether the last write there was lost. True only once for each loss.
bool take_lost(uint64_t address);

/// Whether nothing has been heard of this word since a fault. True only once for each word, and for a few
/// words after each fault, so that the errors end.
bool take_doubtful(uint64_t address, FunctionRef<bool()> will_be_written);

}  // namespace unstick::lost_work::written_values
