#include "objects/core/context.hpp"

#include <map>

#include "driver/instance_resources.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

struct Contexts {
  Mutex<LockKind::contexts> mutex;
  std::vector<std::shared_ptr<Context>> all;
  std::map<CUdevice, Context*> primaries;
  std::map<CUdevice, unsigned> primary_flags;
};

}  // namespace

Context::Context(CUcontext driver_side, Origin origin, CUdevice device, unsigned flags)
    : Object(driver_side),
      origin_(origin),
      device_(device),
      flags_(flags),
      legacy_stream_(make_stream(CU_STREAM_LEGACY, 0, 0)),
      active_(origin == Origin::created) {}

Context& Context::make(CUcontext driver_side, Origin origin, CUdevice device, unsigned flags) {
  auto& all = immortal<Contexts>().all;
  const auto spare = std::find_if(all.begin(), all.end(), [&](const auto& each) {
    return each->is_retired_ && each->places_on_stacks_ == 0 && each->origin_ == origin &&
           each->device_ == device;
  });
  if (spare == all.end())
    return registry<Context>().add(
        all.emplace_back(std::make_shared<Context>(driver_side, origin, device, flags)));
  // The list stays in the order of making, in which a successor makes the contexts again.
  std::rotate(spare, std::next(spare), all.end());
  Context& context = *all.back();
  context.is_retired_ = false;
  context.reuse_for(driver_side);
  context.flags_ = flags;
  context.legacy_stream_->id.clear();
  ++context.lifetime_;
  context.active_ = origin == Origin::created;
  return registry<Context>().add(all.back());
}

Context& Context::primary(CUdevice device, CUcontext driver_side) {
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  Context*& context = contexts.primaries[device];
  if (context == nullptr) {
    // The program may have had the context's handle already, from a private call that unstick doesn't know.
    context = registry<Context>().find_by_driver_handle(driver_side);
    if (context == nullptr || context->origin_ != Origin::foreign)
      context = &make(driver_side, Origin::primary, device, 0);
    context->origin_ = Origin::primary;
    context->device_ = device;
  }
  context->set_driver_handle(driver_side);
  return *context;
}

Context* Context::find_primary(CUdevice device) {
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  const auto found = contexts.primaries.find(device);
  return found == contexts.primaries.end() ? nullptr : found->second;
}

Context& Context::created(CUcontext driver_side, CUdevice device, unsigned flags) {
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  // The driver reuses the handle of a foreign context whose end went unseen.
  if (Context* gone = registry<Context>().find({driver_side});
      gone != nullptr && gone->origin_ == Origin::foreign) {
    registry<Context>().remove(*gone);
    gone->retire();
  }
  return make(driver_side, Origin::created, device, flags);
}

Context& Context::of(AppHandle<CUcontext> app_side) {
  if (Context* known = registry<Context>().find(app_side)) return *known;
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  Context* known = registry<Context>().find(app_side);
  return known != nullptr ? *known : make(app_side.value, Origin::foreign, -1, 0);
}

std::set<CUdevice> Context::devices_in_use() {
  std::set<CUdevice> devices;
  for (const Context* each : all_active()) devices.insert(each->device());
  return devices;
}

std::vector<Context*> Context::all_active() {
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  std::vector<Context*> active;
  for (const auto& each : contexts.all) {
    if (each->active_) active.push_back(each.get());
  }
  return active;
}

void Context::record_primary_flags(CUdevice device, unsigned flags) {
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  contexts.primary_flags[device] = flags;
  count_change();
}

void Context::apply_primary_flags(const driver::Instance& instance) {
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  for (const auto& [device, flags] : contexts.primary_flags) {
    DRIVER(cuDevicePrimaryCtxSetFlags_v2).in(instance).or_throw(device, flags);
  }
}

void Context::mark_retained() {
  const std::lock_guard lock(mutex_);
  ++references_;
  ++driver_references_;
  active_ = true;
}

bool Context::is_last_reference() const {
  const std::lock_guard lock(mutex_);
  return references_ == 1;
}

CUresult Context::release(FunctionRef<CUresult()> in_driver) {
  std::unique_lock lock(mutex_);
  const bool has_others = references_ > 1;
  if (references_ > 0) {
    --references_;
    if ((has_others && driver_references_ == 1) || driver_references_ == 0) return CUDA_SUCCESS;
    --driver_references_;
  }
  lock.unlock();
  const CUresult result = in_driver();
  // The release counts despite a sticky error, as the last one does. Made again after a recovery, it would
  // count twice.
  return has_others && driver::is_sticky(result) ? CUDA_SUCCESS : result;
}

void Context::mark_ended() {
  active_ = false;
  ++lifetime_;
  count_change();
  settings.forget();
  legacy_stream_->settings.forget();
  id.clear();
  for (Context* other : all_active()) other->set_peer(*this, false);
  {
    const std::lock_guard lock(mutex_);
    peers_.clear();
    side_stream_ = nullptr;
  }
  if (origin_ != Origin::primary) {
    registry<Context>().remove(*this);
    return;
  }
  unsigned flags = 0;
  int active = 0;
  if (DRIVER(cuDevicePrimaryCtxGetState)(device_, &flags, &active) == CUDA_SUCCESS) {
    record_primary_flags(device_, flags & ~CU_CTX_MAP_HOST);
  }
}

void Context::set_peer(Context& peer, bool enabled) {
  const std::lock_guard lock(mutex_);
  if (enabled) {
    peers_.insert(&peer);
  } else {
    peers_.erase(&peer);
  }
}

std::set<Context*> Context::peers() const {
  const std::lock_guard lock(mutex_);
  return peers_;
}

bool Context::has_peer(Context& peer) const {
  const std::lock_guard lock(mutex_);
  return peers_.contains(&peer);
}

CUstream Context::side_stream() {
  const driver::ScopedContext scope(driver_handle());
  const std::lock_guard lock(mutex_);
  if (side_stream_ == nullptr) DRIVER(cuStreamCreate).or_throw(&side_stream_, CU_STREAM_NON_BLOCKING);
  return side_stream_;
}

CUcontext Context::make_in(const driver::Instance& instance) {
  const driver::InstanceResources::SettingUp setting_up;
  CUcontext made = nullptr;
  if (origin_ == Origin::primary) {
    DRIVER(cuDevicePrimaryCtxRetain).in(instance).or_throw(&made, device_);
  } else {
    DRIVER(cuCtxCreate_v4).in(instance).or_throw(&made, nullptr, flags_, device_);
  }
  try {
    if (origin_ != Origin::primary) DRIVER(cuCtxPopCurrent_v2).in(instance).or_throw(&made);
    const driver::ScopedContext scope(made, instance);
    settings.replay(instance);
  } catch (...) {
    destroy_in(instance, made);
    throw;
  }
  return made;
}

void Context::move_to(CUcontext driver_side) {
  if (driver_side != nullptr) set_driver_handle(driver_side);
  const std::lock_guard lock(mutex_);
  driver_references_ = driver_side != nullptr ? 1 : 0;
  side_stream_ = nullptr;
}

std::vector<Context*> Context::all_primary() {
  auto& contexts = immortal<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  std::vector<Context*> found;
  for (const auto& [device, context] : contexts.primaries) found.push_back(context);
  return found;
}

void Context::destroy_in(const driver::Instance& instance, CUcontext driver_side) const {
  if (origin_ == Origin::primary) {
    DRIVER(cuDevicePrimaryCtxReset_v2).in(instance)(device_);
  } else {
    DRIVER(cuCtxDestroy_v2).in(instance)(driver_side);
  }
}

CUcontext Context::rebuild() {
  if (active_) {
    CUcontext made = make_in(driver::current());
    move_to(made);
    return made;
  }
  if (origin_ != Origin::primary)
    throw driver::Failure(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is gone");
  // The public API gives a primary context's handle only to a caller that retains it.
  CUcontext handle = nullptr;
  DRIVER(cuDevicePrimaryCtxRetain).or_throw(&handle, device_);
  DRIVER(cuDevicePrimaryCtxRelease_v2).or_throw(device_);
  return handle;
}

}  // namespace unstick::objects
