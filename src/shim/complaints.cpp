#include "shim/complaints.hpp"

#include <unistd.h>

#include "options/settings.hpp"
#include "recovery/door.hpp"
#include "report/repeats.hpp"
#include "report/words.hpp"
#include "state/allocations.hpp"
#include "state/mappings.hpp"
#include "state/pool.hpp"

namespace unstick::shim {
namespace {

using report::Shortage;

CUdevice device_in_use() {
  const state::Context* context = state::Thread::self().active_context();
  return context != nullptr ? context->device() : 0;
}

report::Event event_for(report::Event::Kind kind, CUresult result, CUdevice device) {
  report::Event event;
  event.kind = kind;
  event.pid = getpid();
  event.device = device;
  event.error = driver::error_name(result);
  return event;
}

/// These say nothing about the launch itself. A capture's errors come again from the call that ends it.
bool is_beside_the_point(CUresult result) {
  return result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_NOT_INITIALIZED ||
         (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
          result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

std::vector<Shortage::Buffer> live_buffers(bool is_pinned, CUdevice device) {
  std::vector<Shortage::Buffer> buffers;
  for (const state::allocations::Allocation& each : state::allocations::all()) {
    const CUdevice home = each.pool ? each.pool->device() : each.context->device();
    if (each.heap != nullptr && (is_pinned ? !each.on_device : each.on_device && home == device))
      buffers.push_back({each.range.start, each.range.size});
  }
  // What the program has made with cuMemCreate, mapped or not.
  std::map<std::shared_ptr<state::Physical>, uint64_t> own;
  for (const state::mappings::Mapping& each : state::mappings::all()) {
    if (each.physical && !state::allocations::locate(each.range.start).is_claimed)
      own.emplace(each.physical, each.range.start);
  }
  for (const auto& each : state::registry<state::Physical>().all()) own.emplace(each, 0);
  for (const auto& [physical, address] : own) {
    const CUmemLocation place = physical->properties.location;
    const bool on_device = place.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (is_pinned ? !on_device : on_device && place.id == device)
      buffers.push_back({address, physical->size});
  }
  return buffers;
}

std::optional<uint64_t> free_memory(bool is_pinned, CUdevice device) {
  if (is_pinned) return sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (state::Context* context : state::Context::all_active()) {
    if (context->device() != device) continue;
    const driver::ScopedContext scope(context->real());
    const driver::RelaxedCapture relaxed;
    size_t free = 0;
    size_t total = 0;
    if (DRIVER(cuMemGetInfo_v2)(&free, &total) == CUDA_SUCCESS) return state::budget::cap_free(device, free);
  }
  return std::nullopt;
}

report::Event out_of_memory(const Site& site) {
  constexpr size_t most_listed = 5;
  const recovery::Visit visit;
  const Request& request = site.request;
  report::Event event = event_for(report::Event::Kind::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY,
                                  request.device >= 0 ? request.device : device_in_use());
  Shortage& shortage = event.shortage;
  shortage.call = site.symbol.name();
  shortage.call = shortage.call.substr(0, shortage.call.find('_'));
  shortage.is_pinned = request.is_pinned;
  if (request.bytes != 0) shortage.requested = request.bytes;
  if (!request.is_pinned) shortage.limit = options::settings().memory_limit;
  shortage.free = free_memory(request.is_pinned, event.device);

  std::vector<Shortage::Buffer> buffers = live_buffers(request.is_pinned, event.device);
  shortage.live_buffers = buffers.size();
  for (const Shortage::Buffer& each : buffers) shortage.live_bytes += each.bytes;
  shortage.largest.resize(std::min(buffers.size(), most_listed));
  std::partial_sort_copy(buffers.begin(), buffers.end(), shortage.largest.begin(), shortage.largest.end(),
                         [](const auto& one, const auto& other) { return one.bytes > other.bytes; });
  event.advice = "freeing some of those, or working in smaller pieces; the GPU is still usable";
  return event;
}

}  // namespace

void note_refused(Site& site, CUresult result, const launch::Attempted& launch, state::Function* function,
                  state::Context* context) {
  if (context == nullptr || is_beside_the_point(result)) return;
  site.refusal = std::make_shared<report::Event>(
      event_for(report::Event::Kind::launch_refused, result, context->device()));
  if (function != nullptr) site.refusal->kernel = report::demangled(function->kernel().name());
  site.refusal->demand = launch;
  site.refusal->refusal = launch::explain_refusal(result, launch, function, *context);
}

void note_no_code(Site& site, CUresult result, const state::Image* image, const char* kernel) {
  site.refusal = std::make_shared<report::Event>(
      event_for(report::Event::Kind::launch_refused, result, device_in_use()));
  if (kernel != nullptr) site.refusal->kernel = report::demangled(kernel);
  site.refusal->refusal = launch::explain_no_code(result, image, device_in_use());
}

void complain(Site& site, CUresult result) {
  // A private function's 2 need not be an error code.
  const bool is_public = std::string_view(site.symbol.name()).starts_with("cu");
  if (site.refusal) {
    report::publish_or_count(*site.refusal);
  } else if (result == CUDA_ERROR_OUT_OF_MEMORY && is_public) {
    report::publish_or_count(out_of_memory(site));
  }
}

}  // namespace unstick::shim
