#include "objects/graphs/graph_part.hpp"

#include <unordered_map>

#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

struct Made {
  Mutex<LockKind::graph_parts> mutex;
  std::unordered_map<void*, std::shared_ptr<GraphPart>> by_driver_handle;

  void unlist(void* driver_side, const GraphPart* part) {
    if (const auto found = by_driver_handle.find(driver_side);
        found != by_driver_handle.end() && found->second.get() == part)
      by_driver_handle.erase(found);
  }
};

}  // namespace

std::shared_ptr<GraphPart> GraphPart::of(void* driver_side, Owner* owner, bool is_public) {
  auto& made = immortal<Made>();
  const std::lock_guard lock(made.mutex);
  std::shared_ptr<GraphPart>& part = made.by_driver_handle[driver_side];
  if (!part) {
    part = std::make_shared<GraphPart>(driver_side);
    if (is_public) registry<GraphPart>().add(part);
  }
  if (owner != nullptr) part->owner_ = owner;
  return part;
}

std::shared_ptr<GraphPart> GraphPart::find(void* driver_side) {
  auto& made = immortal<Made>();
  const std::lock_guard lock(made.mutex);
  const auto found = made.by_driver_handle.find(driver_side);
  return found != made.by_driver_handle.end() ? found->second : nullptr;
}

std::shared_ptr<GraphPart> GraphPart::for_notes(void* driver_side, Owner* owner) {
  std::shared_ptr<GraphPart> part = of(driver_side, owner, true);
  part->set_owner(part->owner_);
  return part;
}

void GraphPart::set_owner(Owner* owner) {
  owner_ = owner;
  any_have_notes_ = true;
  if (owner == nullptr) any_strays_ = true;
}

void* GraphPart::app_handle_for(void* driver_side) {
  if (driver_side == nullptr || !handles_differ()) return driver_side;
  auto& made = immortal<Made>();
  std::unique_lock lock(made.mutex);
  const bool is_known = made.by_driver_handle.contains(driver_side);
  lock.unlock();
  return is_known || handles::is_taken(address_of(driver_side))
             ? of(driver_side, nullptr, true)->app_handle().value
             : driver_side;
}

void GraphPart::forget_instance() {
  auto& made = immortal<Made>();
  const std::lock_guard lock(made.mutex);
  made.by_driver_handle.clear();
  registry<GraphPart>().remove_if([](const GraphPart& each) { return each.owner_ == nullptr; });
}

CUresult GraphPart::while_freeing(const Set& parts, FunctionRef<CUresult()> in_driver) {
  auto& made = immortal<Made>();
  std::unique_lock lock(made.mutex);
  for (const auto& part : parts) {
    if (part->is_built()) made.unlist(part->driver_handle(), part.get());
  }
  lock.unlock();
  const CUresult result = in_driver();
  if (result == CUDA_SUCCESS) return result;
  for (const auto& part : parts) {
    if (part->is_built()) mark_made(part, part->driver_handle());
  }
  return result;
}

void GraphPart::mark_made(const std::shared_ptr<GraphPart>& part, void* driver_side) {
  auto& made = immortal<Made>();
  const std::lock_guard lock(made.mutex);
  part->set_driver_handle(driver_side);
  made.by_driver_handle[driver_side] = part;
}

void GraphPart::mark_unmade() {
  auto& made = immortal<Made>();
  const std::lock_guard lock(made.mutex);
  if (void* own = take_driver_handle()) made.unlist(own, this);
}

void GraphPart::forget() {
  const std::shared_ptr<GraphPart> listed = registry<GraphPart>().remove(*this);
  owner_ = nullptr;
  notes = {};
  mark_unmade();
}

void* GraphPart::rebuild() {
  if (owner_ != nullptr) owner_->driver_handle();
  if (!is_built()) throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "the node is gone");
  return driver_handle();
}

}  // namespace unstick::objects
