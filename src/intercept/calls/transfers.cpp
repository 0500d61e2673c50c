#include "intercept/calls/transfers.hpp"

#include "intercept/calls/peer_route.hpp"
#include "lost_work/progress.hpp"
#include "lost_work/written_values.hpp"
#include "objects/code/constants.hpp"
#include "objects/graphs/graph_memory.hpp"
#include "objects/memory/mappings.hpp"

namespace unstick::intercept {
namespace {

using Space = Side::Space;

/// A side, and what is really there.
struct Found {
  objects::Constant* constant = nullptr;
  objects::Context* owner = nullptr;  ///< Only of device memory from `cuMemAlloc`.
  bool fits = true;
  bool is_host = false;
  bool is_pageable = false;
  bool is_doubtful = false;  ///< The driver may or may not make a blocking call wait for this side.
};

void ask_driver(uint64_t address, Found& found) {
  unsigned type = 0;
  unsigned managed = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, 2> values{&type, &managed};
  const CUresult result =
      DRIVER(cuPointerGetAttributes)(attributes.size(), attributes.data(), values.data(), address);
  if (driver::is_sticky(result)) throw driver::Failure(result, "the driver can't say where an address is");
  const bool is_mapped = type == CU_MEMORYTYPE_HOST && objects::mappings::at(address);
  found.is_doubtful = result != CUDA_SUCCESS || managed != 0 || is_mapped;
  found.is_host = !found.is_doubtful && type != CU_MEMORYTYPE_DEVICE;
  found.is_pageable = found.is_host && type != CU_MEMORYTYPE_HOST;
}

Found examine(Side& side, bool may_block) {
  Found found;
  if (!side.has_address()) return found;
  if (side.space != Space::host) found.constant = objects::constants::resolve(side.address);
  if (found.constant != nullptr) return found;

  objects::allocations::Place place = objects::allocations::locate(side.address);
  if (place.allocation && place.allocation->graph_device)
    place.allocation->range = objects::graph_memory::bounds_at(place.allocation->range, side.address);
  found.fits = side.fits(place);
  if (place.allocation) {
    found.is_host = !place.allocation->on_device;
    if (!found.is_host) found.owner = place.allocation->context;
  } else if (may_block) {
    ask_driver(side.address, found);
  }
  // The driver promises no wait for a fill, or a copy between devices, that turns out to be in the host.
  if (side.space == Space::device && found.is_host) found = {.fits = found.fits, .is_doubtful = true};
  return found;
}

bool is_out_of_reach(const Found& side, const objects::Context& copier) {
  return side.owner != nullptr && side.owner->device() != copier.device() && !copier.has_peer(*side.owner);
}

void follow_write(objects::Constant& constant, Range written, objects::Stream* stream) {
  if (stream != nullptr && !is_capturing(*stream)) return constant.mirror(written, stream->driver_handle());
  objects::constants::resolve_written(written.start);
}

/// The driver finishes such a copy before it returns, though it doesn't promise to, and programs rely on
/// that.
CUresult copy_to_pageable(Site& site, objects::Stream& stream, FunctionRef<CUresult()> in_driver) {
  objects::Timeline& timeline = *stream.timeline();
  if (const CUresult error = error_for_wait(site, timeline.marks, Wait::copy); error != CUDA_SUCCESS)
    return error;
  if (const CUresult result = queue(site, &stream, in_driver); result != CUDA_SUCCESS) return result;
  const lost_work::StreamWait wait(timeline);
  // A query could invalidate another thread's capture.
  const std::shared_lock no_new_captures(objects::captures::gate());
  if (!objects::captures::any_open() && DRIVER(cuStreamQuery)(stream.driver_handle()) == CUDA_SUCCESS)
    wait.succeeded();
  return error_for_wait(site, timeline.marks, Wait::copy);
}

/// PyTorch's allocator of pinned memory reports nothing, so the copy stands for the tensor that it fills.
void expect_download(const Side& to, objects::Stream* stream) {
  namespace blocks = lost_work::blocks;
  if (!blocks::are_followed() || stream == nullptr || is_capturing(*stream)) return;
  blocks::expect({to.address, to.extent}, place_of_latest_work(*stream),
                 blocks::Verdict::lost_unless_modified);
}

}  // namespace

CUresult transfer(Site& site, Transfer transfer, FunctionRef<CUresult(uint64_t to, uint64_t from)> submit) {
  site.is_work = true;
  const Found to = examine(transfer.to, !transfer.is_async || transfer.to.space != Space::device);
  const Found from = examine(transfer.from, !transfer.is_async);
  if (transfer.to.extent == 0) return submit(transfer.to.address, transfer.from.address);
  if (!to.fits || !from.fits) return overrun_error();

  objects::Stream* stream = objects::find_stream({transfer.stream}, site.per_thread);
  const bool needs_route =
      transfer.may_be_rerouted && stream != nullptr &&
      (is_out_of_reach(to, stream->context()) || is_out_of_reach(from, stream->context()));
  const auto route = needs_route ? PeerRoute::between(transfer.to, transfer.from, *stream) : std::nullopt;
  const auto in_driver = [&] {
    const CUresult result = route ? route->copy(transfer.to, transfer.from, transfer.box, transfer.is_async)
                                  : submit(transfer.to.address, transfer.from.address);
    if (result != CUDA_SUCCESS) return result;
    if (lost_work::tracker().last_fault() != 0 && !to.is_pageable)
      lost_work::written_values::record_transfer({transfer.to.address, transfer.to.extent});
    if (to.constant != nullptr) follow_write(*to.constant, {transfer.to.address, transfer.to.extent}, stream);
    return result;
  };
  if (route && !transfer.is_async && !site.per_thread) {
    return across_contexts(site,
                           {route->to_context->app_handle().value, route->from_context->app_handle().value},
                           [&] { return queue(site, stream, in_driver); });
  }
  site.only_reads = to.is_host;
  if (transfer.is_async && to.is_pageable && stream != nullptr && !is_capturing(*stream))
    return copy_to_pageable(site, *stream, in_driver);
  const bool has_host_side = to.is_host || from.is_host;
  const bool is_wait = !transfer.is_async && (has_host_side || to.is_doubtful || from.is_doubtful);
  if (!is_wait || stream == nullptr) {
    const CUresult result = queue(site, stream, in_driver);
    if (to.is_host && result == CUDA_SUCCESS) expect_download(transfer.to, stream);
    return result;
  }

  const slicing::StreamLock stream_lock(stream->timeline().get());
  if (!to.is_host) lost_work::tracker().renew(stream->timeline()->marks, lost_work::Queuer::self().marks);
  if (const CUresult error = error_for_wait(site, stream->timeline()->marks, Wait::copy);
      error != CUDA_SUCCESS)
    return error;
  const lost_work::StreamWait earlier_work(*stream->timeline());
  bool ran = false;
  // A copy to the host has ended when it returns; one from the host may only have been staged.
  const auto run = [&] { return ran = true, in_driver(); };
  const CUresult result = to.is_host ? run() : queue(site, stream, run);
  if (!ran && result == CUDA_SUCCESS) return error_for_wait(site, stream->timeline()->marks, Wait::copy);
  site.waited = result == CUDA_SUCCESS && has_host_side;
  if (site.waited) earlier_work.succeeded();
  return result;
}

CUresult across_contexts(Site& site, std::array<CUcontext, 2> ends, FunctionRef<CUresult()> copy) {
  objects::Stream* stream = objects::find_stream({nullptr}, site.per_thread);
  if (stream == nullptr) return copy();
  objects::Timeline& own = *stream->timeline();
  std::vector<objects::ContextProgress*> others;
  for (CUcontext each : ends) {
    objects::Context* context = registry<objects::Context>().find({each});
    if (context != nullptr && context != &stream->context()) others.push_back(&context->progress);
  }
  for (objects::ContextProgress* other : others) put_behind(own, other->legacy->marks);
  const objects::Tick begun = lost_work::tick();
  const CUresult result = copy();
  for (objects::ContextProgress* other : others) {
    if (site.has_queued) lost_work::record_work(*other->legacy, begun);
    put_behind(*other->legacy, own.marks);
  }
  return result;
}

CUresult queue_batch(Site& site, CUstream stream, std::span<const CUdeviceptr> to,
                     FunctionRef<CUresult()> submit) {
  objects::Stream* known = objects::find_stream({stream}, site.per_thread);
  const auto is_pageable = [](CUdeviceptr address) {
    Side side(address, 1, Space::either);
    return examine(side, true).is_pageable;
  };
  const MayHoldUp may_hold_up(known);
  site.is_work = true;
  return known != nullptr && !is_capturing(*known) && std::any_of(to.begin(), to.end(), is_pageable)
             ? copy_to_pageable(site, *known, submit)
             : queue(site, known, submit);
}

std::vector<CUdeviceptr> translated_batch(const CUdeviceptr* addresses, size_t count, bool are_written) {
  std::vector<CUdeviceptr> batch(addresses, addresses + (addresses != nullptr ? count : 0));
  for (CUdeviceptr& each : batch) each = are_written ? to_driver(each) : to_driver_source(each);
  return batch;
}

std::vector<CUDA_MEMCPY3D_BATCH_OP> translated_batch(const CUDA_MEMCPY3D_BATCH_OP* copies, size_t count) {
  std::vector<CUDA_MEMCPY3D_BATCH_OP> batch(copies, copies + (copies != nullptr ? count : 0));
  for (CUDA_MEMCPY3D_BATCH_OP& each : batch) {
    if (each.dst.type == CU_MEMCPY_OPERAND_TYPE_POINTER) each.dst.op.ptr.ptr = to_driver(each.dst.op.ptr.ptr);
    if (each.src.type == CU_MEMCPY_OPERAND_TYPE_POINTER)
      each.src.op.ptr.ptr = to_driver_source(each.src.op.ptr.ptr);
    for (CUmemcpy3DOperand* side : {&each.src, &each.dst}) {
      if (side->type == CU_MEMCPY_OPERAND_TYPE_ARRAY) side->op.array.array = to_driver(side->op.array.array);
    }
  }
  return batch;
}

}  // namespace unstick::intercept
