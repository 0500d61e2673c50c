#include "lost_work/captured_changes.hpp"

namespace unstick::lost_work {

void CapturedChanges::add(const Targets& targets, uint64_t thread) {
  const bool is_own = targets.kernel == nullptr;
  for (const Target& each : targets.all) {
    const auto [found, is_new] = all_.try_emplace({each.address, targets.kernel, each.parameter});
    Change& known = found->second;
    if (is_new || (is_own && known.target.born != each.born))
      known = {each, targets.kernel, thread, objects::tick()};
    known.target = each;
    if (is_own) driver::python_frames::copy_stack(known.stack);
  }
}

void CapturedChanges::forget(uint64_t thread, objects::Tick since) {
  std::erase_if(all_,
                [&](const auto& each) { return each.second.thread == thread && each.second.time > since; });
}

void CapturedChanges::forget_freed(TargetFinder& finder) {
  std::erase_if(all_,
                [&](const auto& each) { return !finder.start_of(each.second.target, each.second.kernel); });
}

void CapturedChanges::for_each(FunctionRef<void(const Change&)> visit) const {
  for (const auto& [key, each] : all_) visit(each);
}

}  // namespace unstick::lost_work
