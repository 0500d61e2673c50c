#pragma once

#include "objects/core/timeline.hpp"

/// The words that `cuStreamWriteValue` was to write. A stream that waits for a lost write would hang.
namespace unstick::lost_work::written_values {

/// For a write that has just been queued on `timeline`, or else turned away.
void note(uint64_t address, objects::Timeline& timeline, bool was_queued);

/// All writes that are unfinished are lost.
void record_fault();

/// Whether the last write there was lost. True only once for each loss.
bool take_lost(uint64_t address);

}  // namespace unstick::lost_work::written_values
