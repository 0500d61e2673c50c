#include "intercept/calls/collectives.hpp"

#include "diagnose/evidence.hpp"
#include "objects/code/arguments.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/mappings.hpp"
#include "objects/memory/sharing.hpp"
#include "report/publish.hpp"
#include "support/bytes.hpp"

namespace unstick::intercept {
namespace {

namespace collectives = lost_work::collectives;

CUresult refuse_collective() {
  static std::atomic<objects::Tick> explained_for = 0;
  const objects::Tick fault = lost_work::tracker().last_fault();
  if (!collectives::will_be_repaired && explained_for.exchange(fault) != fault) {
    report::say(
        "a collective is refused, since an earlier one was lost and the ranks would pair up different steps; "
        "have every rank make another communicator, or for a kernel of your own share a new buffer");
  }
  return CUDA_ERROR_ILLEGAL_STATE;
}

/// Other work runs behind another thread's mark, since a wait for it will fail. No other rank's would.
bool drop_if_behind_loss(const Site& site, objects::Timeline& timeline) {
  lost_work::Queuer& self = lost_work::Queuer::self();
  lost_work::Tracker& tracker = lost_work::tracker();
  // In these cases the launch is turned away like any other.
  if (lost_work::AttemptScope::current() != nullptr || self.marks.has_news ||
      tracker.dropping(timeline.marks) != 0)
    return false;
  tracker.renew(timeline.marks, self.marks);
  const lost_work::Error error = tracker.peek(timeline.marks, self.marks, site.began);
  if (error != 0 && self.as_owner() != nullptr) lose_work(timeline, static_cast<CUresult>(error));
  return error != 0;
}

}  // namespace

std::optional<collectives::Communicator> communicator_of(const objects::Kernel& kernel,
                                                         const KernelLaunch& launch) {
  if (kernel.is_collective) {
    const auto* layout = kernel.known_parameters();
    if (layout == nullptr || layout->empty() || layout->front().size < sizeof(uint64_t)) return std::nullopt;
    if (launch.parameters != nullptr) return load_unaligned<uint64_t>(launch.parameters[0]);
    // NCCL packs only as much of its one argument as it uses.
    const std::string_view packed = objects::packed_in(launch.extra);
    return packed.size() >= sizeof(uint64_t) ? std::optional(load_unaligned<uint64_t>(packed.data()))
                                             : std::nullopt;
  }
  if (kernel.is_pytorchs) return std::nullopt;
  objects::Pointers given;
  diagnose::find_pointers(kernel, launch.parameters, launch.extra, given);
  std::optional<uint64_t> own;
  bool has_others = false;
  for (const objects::Pointers::Word& each : std::span(given.words).first(given.count)) {
    const auto mapping = objects::mappings::at(each.address);
    if (!mapping || !mapping->physical) continue;
    has_others |= mapping->physical->is_imported();
    if (own || !mapping->physical->is_exported()) continue;
    const auto allocation = objects::allocations::locate(each.address).allocation;
    if (!allocation) own = mapping->range.start;
    if (allocation && objects::sharing::is_offered(allocation->range.start)) own = allocation->range.start;
  }
  return has_others ? own : std::nullopt;
}

CUresult launch_collective(Site& site, objects::Stream& stream, collectives::Communicator communicator,
                           FunctionRef<CUresult()> launch) {
  if (site.has_queued) return launch();  // The call is being made again, after a switch.
  if (is_capturing(stream)) {
    collectives::record_captured(communicator);
    return launch();
  }
  if (collectives::is_broken(communicator)) return refuse_collective();
  ++collectives::launching;
  const std::shared_ptr<void> until_return(nullptr, [](void*) { --collectives::launching; });
  const CUresult result = drop_if_behind_loss(site, *stream.timeline()) ? CUDA_SUCCESS : launch();
  if (site.has_queued) {
    collectives::record_queued(communicator, *stream.timeline());
  } else if (result == CUDA_SUCCESS || site.is_lost_work_error) {
    collectives::record_dropped(communicator);
  }
  return result;
}

}  // namespace unstick::intercept
