#pragma once

#include "shim/policy.hpp"

/// Calls that queue work on a stream, and calls that wait for it.
namespace unstick::shim {

bool is_capturing(state::Stream& stream);

/// Has the driver queue some work, unless the ledger drops it. `stream` is null if it is not tracked.
/// `queued` is told the stamp of work that may have run, and whether the call returned a sticky error.
CUresult queue(Site& site, state::Stream* stream, FunctionRef<CUresult()> submit);
CUresult queue(Site& site, state::Stream* stream, FunctionRef<CUresult()> submit,
               FunctionRef<void(state::Tick, bool)> queued);

/// The error that a wait on `stream` owes the calling thread, if any.
CUresult collect(Site& site, state::Stream& stream);

CUresult wait_for_stream(Target<CUstream> target, CUstream stream);
CUresult wait_for_event(Target<CUevent> target, CUevent event);
CUresult wait_for_context(Site& site, state::Context* context, FunctionRef<CUresult()> wait);

/// Waits for all of a context's work, for unstick's own sake: it tells nobody.
CUresult finish_work(state::Context& context);

CUresult launch_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream);

struct Queues : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    return queue(target.site, state::Stream::find({first_of<CUstream>(args...)}, target.site.per_thread),
                 [&] { return target(args...); });
  }
};

struct WaitsForContext : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    CUcontext given = first_of<CUcontext>(args...);
    state::Context* context =
        given != nullptr ? registry<state::Context>().find({given}) : state::Thread::self().context();
    return wait_for_context(target.site, context, [&] { return target(args...); });
  }
};

}  // namespace unstick::shim
