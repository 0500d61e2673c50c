#include "intercept/calls/values.hpp"

#include "lost_work/written_values.hpp"
#include "objects/memory/host_memory.hpp"

namespace unstick::intercept {
namespace {

/// Whether the word's buffer is newer than the last fault, or a kernel has been given that buffer since.
bool has_new_writer(uint64_t address) {
  const objects::Tick fault = lost_work::tracker().last_fault();
  const auto buffer = objects::allocations::locate(address).allocation;
  if (buffer && buffer->made_at > fault) return true;
  for (objects::Context* context : objects::Context::all_active()) {
    for (const auto& each : context->progress.timelines()) {
      if (diagnose::was_given(*each, buffer ? buffer->range : Range{address, 1}, fault)) return true;
    }
  }
  return false;
}

/// Only pinned memory can be read without waiting.
bool is_satisfied(const Awaited& wait) {
  const auto buffer = objects::allocations::locate(wait.address).allocation;
  if (wait.address % wait.bytes != 0 ||
      (buffer ? buffer->on_device : !objects::host_memory::is_registered(wait.address)))
    return false;
  const bool is_wide = wait.bytes == sizeof(uint64_t);
  // A narrow word goes in the upper half, so that both widths wrap around alike.
  const uint64_t found = is_wide
                             ? std::atomic_ref(*as_pointer<uint64_t*>(wait.address)).load()
                             : uint64_t{std::atomic_ref(*as_pointer<uint32_t*>(wait.address)).load()} << 32U;
  const uint64_t wanted = is_wide ? wait.value : wait.value << 32U;
  switch (wait.flags & ~unsigned{CU_STREAM_WAIT_VALUE_FLUSH}) {
    case CU_STREAM_WAIT_VALUE_GEQ:
      return static_cast<int64_t>(found - wanted) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
      return found == wanted;
    case CU_STREAM_WAIT_VALUE_AND:
      return (found & wanted) != 0;
    default:
      return false;
  }
}

bool may_never_end(const Awaited& wait) {
  const bool is_doubtful = lost_work::written_values::take_doubtful(
      wait.address, [&] { return is_satisfied(wait) || has_new_writer(wait.address); });
  return lost_work::written_values::take_lost(wait.address) || is_doubtful;
}

}  // namespace

CUresult queue_values(Site& site, CUstream stream, std::span<const Awaited> awaited,
                      std::span<const uint64_t> written, FunctionRef<CUresult()> queue_it) {
  objects::Stream* known = objects::find_stream({stream}, site.per_thread);
  if (known == nullptr || is_capturing(*known)) return queue_it();
  objects::Timeline& timeline = *known->timeline();
  const bool met_fault = site.has_queued;
  const bool is_dropped = !met_fault && !awaited.empty() &&
                          lost_work::tracker().drops_wait_for_value(
                              timeline.marks, lost_work::Queuer::self().marks,
                              std::count_if(awaited.begin(), awaited.end(), may_never_end) > 0);
  const CUresult result = is_dropped ? CUDA_SUCCESS : queue_it();
  if (result != CUDA_SUCCESS && !site.is_lost_work_error) return result;
  for (const uint64_t each : written)
    lost_work::written_values::note(each, timeline, site.has_queued && !met_fault);
  return result;
}

CUresult queue_value_batch(Target<CUstream, unsigned, CUstreamBatchMemOpParams*, unsigned> target,
                           CUstream stream, unsigned count, CUstreamBatchMemOpParams* operations,
                           unsigned flags) {
  std::vector<CUstreamBatchMemOpParams> batch(operations, operations + (operations != nullptr ? count : 0));
  std::vector<Awaited> awaited;
  std::vector<uint64_t> written;
  for (CUstreamBatchMemOpParams& each : batch) {
    const auto& wait = each.waitValue;
    if (each.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32)
      awaited.push_back({wait.address, wait.value, wait.flags, sizeof wait.value});
    if (each.operation == CU_STREAM_MEM_OP_WAIT_VALUE_64)
      awaited.push_back({wait.address, wait.value64, wait.flags, sizeof wait.value64});
    if (each.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 ||
        each.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64)
      written.push_back(each.writeValue.address);
    translate(each);
  }
  return queue_values(target.site, stream, awaited, written,
                      [&] { return Queues::run(target, stream, count, batch.data(), flags); });
}

}  // namespace unstick::intercept
