#include "intercept/work.hpp"

#include "lost_work/in_place.hpp"
#include "lost_work/task_errors.hpp"
#include "objects/memory/allocations.hpp"

namespace unstick::intercept {
namespace {

/// The driver has answered a wait, but knows nothing of work that an earlier instance lost.
CUresult conclude(Site& site, CUresult result, lost_work::Cover covered, Wait wait) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) return result;
  if (const CUresult error = error_for_wait(site, covered, wait); error != CUDA_SUCCESS) return error;
  site.waited = result == CUDA_SUCCESS;
  return result;
}

}  // namespace

bool driver_says_capturing(objects::Stream& stream) {
  if (stream.timeline()->order == objects::Timeline::Order::legacy) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  DRIVER(cuStreamIsCapturing)(stream.driver_handle(), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void StreamWork::record_for_pytorch(objects::Tick stamp, const objects::LaunchRecord* entry) const {
  objects::LaunchLog& log = *timeline_->log;
  const lost_work::Place::Point point{stamp, entry != nullptr ? entry->end_mark : log.claimed_mark + 1,
                                      ++log.works};
  lost_work::task_errors::record_work(*timeline_, point);
  if (site_.only_reads) return;
  lost_work::in_place::record_progress();
  lost_work::blocks::record_work(*timeline_, point);
  if (site_.is_graph_launch) lost_work::in_place::record_graph_launch();
}

void StreamWork::record_rejection(CUresult answer) const {
  if (answer == CUDA_SUCCESS) lost_work::task_errors::record_rejected_work();
  if (site_.only_reads) return;
  lost_work::in_place::record_progress(true);
  lost_work::blocks::record_rejected_work();
  if (site_.is_graph_launch && answer == CUDA_SUCCESS) lost_work::in_place::record_graph_launch();
}

CUresult queue(Site& site, objects::Stream* stream, FunctionRef<CUresult()> submit,
               objects::LaunchRecord* entry) {
  StreamWork work(site, stream);
  CUresult result = CUDA_SUCCESS;
  if (!work.admit(result)) return result;
  if (entry != nullptr) work.begin_launch(*entry);
  return work.record(submit(), entry);
}

lost_work::Place place_of_latest_work(objects::Stream& stream) {
  objects::Timeline& timeline = *stream.timeline();
  if (lost_work::Queuer::self().marks.has_news || lost_work::tracker().dropping(timeline.marks) != 0)
    return {};
  return {stream.timeline(), {timeline.last_work.get(), timeline.log->claimed_mark + 1, timeline.log->works}};
}

objects::Context* context_to_free(uint64_t address) {
  const auto allocation = objects::allocations::locate(address).allocation;
  if (!allocation) return objects::Thread::self().active_context();
  // The driver doesn't wait in a plain free of stream-ordered memory.
  return allocation->pool || allocation->graph_device ? nullptr : allocation->context;
}

CUresult wait_for_stream(Target<CUstream> target, CUstream stream) {
  objects::Stream* known = objects::find_stream({stream}, target.site.per_thread);
  if (known == nullptr) return target(stream);
  const lost_work::StreamWait wait(*known->timeline());
  const CUresult result = target(stream);
  if (result == CUDA_SUCCESS) wait.succeeded();
  const bool is_query = std::string_view(target.site.symbol.name()).starts_with("cuStreamQuery");
  return conclude(target.site, result, known->timeline()->marks, is_query ? Wait::query : Wait::synchronise);
}

CUresult wait_for_event(Target<CUevent> target, CUevent event) {
  objects::Event* known = registry<objects::Event>().find({event});
  if (known == nullptr) return target(event);
  const lost_work::EventWait wait(known->progress);
  const CUresult result = target(event);
  if (result == CUDA_SUCCESS) wait.succeeded();
  return conclude(target.site, result, known->progress.marks, Wait::event);
}

CUresult wait_for_context(Site& site, objects::Context* context, FunctionRef<CUresult()> wait) {
  const objects::Tick begun = lost_work::tick();
  const CUresult result = wait();
  if (context == nullptr) return result;
  if (result == CUDA_SUCCESS) context->progress.all_finished.raise(begun);
  return conclude(site, result, context->progress.marks, Wait::synchronise);
}

}  // namespace unstick::intercept
