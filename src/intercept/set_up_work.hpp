#pragma once

#include "intercept/site.hpp"
#include "objects/core/thread.hpp"

/// A library that makes a plan or a handle allocates memory, queues work that fills it, and returns. If a
/// fault then took that work, the plan would give wrong results for good. So unstick waits for such work, and
/// the library's call fails if the work is lost. Where unstick can't wait, a fault that takes the work is
/// declined.
namespace unstick::intercept::set_up_work {

/// A library has allocated for its set-up. Only then is it worth asking who queues the thread's next work.
inline thread_local bool is_under_way = false;

/// For work that has just been queued with that `stamp`. Returns the sticky error, if the wait met one.
CUresult confirm(Site& site, objects::Stream& stream, objects::Tick stamp);

}  // namespace unstick::intercept::set_up_work
