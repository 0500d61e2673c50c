#pragma once

#include "diagnose/log.hpp"
#include "diagnose/trace.hpp"
#include "intercept/lost_work_errors.hpp"
#include "intercept/policy.hpp"
#include "intercept/set_up_work.hpp"
#include "lost_work/blocks.hpp"
#include "objects/code/constants.hpp"
#include "slicing/stream_lock.hpp"

/// Calls that queue work on a stream, and calls that wait for it.
namespace unstick::intercept {

bool driver_says_capturing(objects::Stream& stream);
inline bool is_capturing(objects::Stream& stream) {
  return objects::captures::any_open() && driver_says_capturing(stream);
}

/// One piece of work on its way to a stream: `admit`, then the driver's call, then `record`. Nothing is kept
/// of work that is captured, or whose stream is untracked and so null.
class StreamWork {
 public:
  StreamWork(Site& site, objects::Stream* stream)
      : site_(site),
        stream_(stream),
        timeline_(stream != nullptr && !is_capturing(*stream) ? stream->timeline().get() : nullptr),
        stream_lock_(timeline_) {
    site.is_work = true;
  }

  /// Whether the work may go to the driver. If not, `answer` is set to what the call returns.
  [[gnu::always_inline]] bool admit(CUresult& answer) {
    answer = CUDA_SUCCESS;
    if (timeline_ == nullptr) return true;
    if (site_.has_queued) [[unlikely]] {
      answer = error_for_lost_set_up(site_, *timeline_);
      return false;
    }
    if (!intercept::admit(site_, *timeline_, answer)) [[unlikely]] {
      if (lost_work::blocks::are_followed()) record_rejection(answer);
      return false;
    }
    // Work that comes back with a sticky error may have run, so it counts as lost and is never run again.
    // Asking first spares an idle stream that fate when the fault is another's.
    if (!objects::is_unfinished(*timeline_)) {
      answer = driver::probe();
      if (driver::is_sticky(answer)) return false;
    }
    begun_ = lost_work::begin_work(*timeline_);
    return true;
  }

  /// For a kernel or a graph that has been admitted. See `diagnose::begin_launch`.
  void begin_launch(objects::LaunchRecord& entry, bool may_overlap = false) {
    if (timeline_ != nullptr)
      diagnose::begin_launch(*stream_, entry, may_overlap || diagnose::trace::is_on());
  }

  /// Stamps the work if it may have run. A kernel or a graph has an `entry`, and is logged too. Returns the
  /// call's result.
  [[gnu::always_inline]] CUresult record(CUresult result, objects::LaunchRecord* entry = nullptr) {
    if (timeline_ == nullptr && lost_work::blocks::are_followed()) lost_work::blocks::record_captured_work();
    if (timeline_ == nullptr || (result != CUDA_SUCCESS && !driver::is_sticky(result))) return result;
    if (result == CUDA_SUCCESS) objects::constants::follow_writes(*stream_, site_.is_graph_launch);
    site_.has_queued = true;
    const objects::Tick stamp = lost_work::record_work(*timeline_, begun_);
    if (result != CUDA_SUCCESS) timeline_->met_fault.raise(stamp);
    if (entry != nullptr) {
      entry->launch.stamp = stamp;
      entry->launch.met_fault = result != CUDA_SUCCESS && (!entry->has_begun || diagnose::launches_block());
      diagnose::log(*timeline_, *entry);
    } else {
      timeline_->last_copy.raise(stamp);
    }
    if (lost_work::blocks::are_followed()) record_for_pytorch(stamp, entry);
    if (!set_up_work::is_under_way) [[likely]] {
      return result;
    }
    const CUresult waited = set_up_work::confirm(site_, *stream_, stamp);
    return result != CUDA_SUCCESS ? result : waited;
  }

 private:
  void record_for_pytorch(objects::Tick stamp, const objects::LaunchRecord* entry) const;
  void record_rejection(CUresult answer) const;

  Site& site_;
  objects::Stream* const stream_;
  objects::Timeline* const timeline_;
  const slicing::StreamLock stream_lock_;
  objects::Tick begun_ = 0;
};

/// The three steps of `StreamWork`, with `submit` as the driver's call.
CUresult queue(Site& site, objects::Stream* stream, FunctionRef<CUresult()> submit,
               objects::LaunchRecord* entry = nullptr);

/// Has `submit` queue one launch, between its marks if it is traced.
template <class Submit>
[[gnu::always_inline]] inline CUresult traced(objects::Stream* stream, objects::LaunchRecord& entry,
                                              const Submit& submit) {
  if (!diagnose::trace::is_on()) return submit();
  if (stream != nullptr)
    return is_capturing(*stream) ? submit() : diagnose::trace::mark(*stream, entry, submit);
  const CUresult result = submit();
  if (result == CUDA_SUCCESS)
    diagnose::trace::report_gap("unstick doesn't follow its stream, as with a green context's");
  return result;
}

inline CUresult queue_launch(Site& site, objects::Stream* stream, objects::LaunchRecord& entry,
                             FunctionRef<CUresult()> submit) {
  return queue(site, stream, submit, &entry);
}

/// For queueing work that may take any time. The stream lock comes first, or the `HoldUp` would delay the
/// marks of another thread's slices.
struct MayHoldUp {
  explicit MayHoldUp(objects::Stream* stream)
      : stream_lock(stream != nullptr ? stream->timeline().get() : nullptr), hold_up(stream) {}

  slicing::StreamLock stream_lock;
  diagnose::trace::HoldUp hold_up;
};

/// The place of all that has been queued on the stream; of no timeline if this thread's work there is being
/// turned away.
lost_work::Place place_of_latest_work(objects::Stream& stream);

CUresult wait_for_stream(Target<CUstream> target, CUstream stream);
CUresult wait_for_event(Target<CUevent> target, CUevent event);
CUresult wait_for_context(Site& site, objects::Context* context, FunctionRef<CUresult()> wait);

struct Queues : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    objects::Stream* stream = objects::find_stream({first_of<CUstream>(args...)}, target.site.per_thread);
    const MayHoldUp may_hold_up(stream);
    return queue(target.site, stream, [&] { return target(args...); });
  }
};

/// The context whose work a free of `address` waits for.
objects::Context* context_to_free(uint64_t address);

/// A free, which in plain CUDA waits for the context's work. The memory is freed even if the call returns the
/// error for lost work.
template <class Base>
struct Frees : Base {
  template <class What>
  static CUresult run(Target<What> target, What what) {
    objects::Context* context = context_to_free(as_key(what));
    const CUresult result = Base::run(target, what);
    return result == CUDA_SUCCESS && context != nullptr
               ? error_for_wait(target.site, context->progress.marks, Wait::free)
               : result;
  }
};

struct WaitsForContext : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    CUcontext given = first_of<CUcontext>(args...);
    objects::Context* context =
        given != nullptr ? registry<objects::Context>().find({given}) : objects::Thread::self().context();
    return wait_for_context(target.site, context, [&] { return target(args...); });
  }
};

}  // namespace unstick::intercept
