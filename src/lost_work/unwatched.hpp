#pragma once

/// The work that PyTorch queues while the hooks are late. Nothing records which tensors it changes, so no
/// fault may be recovered from until waits have shown that all of it has finished.
namespace unstick::lost_work::unwatched {

/// This thread has made a call, and the hooks are not in place.
void record_call();

/// They are in place now.
void end();

/// A graph that was captured meanwhile makes this true for good.
bool may_be_unfinished();

}  // namespace unstick::lost_work::unwatched
