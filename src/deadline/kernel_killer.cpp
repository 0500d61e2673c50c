#include "deadline/kernel_killer.hpp"

#include <map>

#include "driver/instance_resources.hpp"
#include "objects/core/context.hpp"
#include "support/mutex.hpp"

namespace unstick::deadline::kernel_killer {
namespace {

// An assert would be noticed 50 ms sooner, but the driver prints it. A trap takes ten times as long.
constexpr const char* faulting_code = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry unstick_stop() {
  .reg .b64 nowhere;
  mov.u64 nowhere, 0;
  st.volatile.global.u32 [nowhere], 1;
  ret;
}
)";

struct KernelKiller {
  CUcontext context = nullptr;
  CUfunction kernel = nullptr;
};

struct KernelKillers {
  Mutex<LockKind::making_killers> changing;  // Held while a killer is made, which takes long.
  Mutex<LockKind::kernel_killers> mutex;     // For what follows. While held, it keeps the instance current.
  std::map<CUdevice, KernelKiller> by_device;

  KernelKiller* find(CUdevice device, driver::Generation generation) {
    const auto found = by_device.find(device);
    return found != by_device.end() && generation == driver::generation() ? &found->second : nullptr;
  }

  std::set<CUdevice> devices() {
    const std::lock_guard lock(mutex);
    std::set<CUdevice> covered;
    for (const auto& [device, killer] : by_device) covered.insert(device);
    return covered;
  }
};

/// One more than the generation, so that 0 is none.
std::atomic<driver::Generation> last_fired = 0;
std::atomic<CUresult> error_of_last = CUDA_SUCCESS;

KernelKiller make_killer(CUdevice device) {
  const driver::InstanceResources::SettingUp setting_up;
  KernelKiller made;
  DRIVER(cuCtxCreate_v4).or_throw(&made.context, nullptr, 0, device);
  try {
    DRIVER(cuCtxPopCurrent_v2).or_throw(&made.context);
    const driver::ScopedContext scope(made.context);
    // The threads' stacks are half of a context's memory.
    DRIVER(cuCtxSetLimit)(CU_LIMIT_STACK_SIZE, 64);
    CUmodule module = nullptr;
    DRIVER(cuModuleLoadData).or_throw(&module, faulting_code);
    DRIVER(cuModuleGetFunction).or_throw(&made.kernel, module, "unstick_stop");
    DRIVER(cuFuncLoad)(made.kernel);
  } catch (...) {
    DRIVER(cuCtxDestroy_v2)(made.context);
    throw;
  }
  return made;
}

CUresult run_in(const KernelKiller& killer, FunctionRef<CUresult()> call) {
  try {
    const driver::ScopedContext scope(killer.context);
    return call();
  } catch (const driver::Failure& failure) {
    return failure.code();
  }
}

CUresult health_of(const KernelKiller& killer) {
  return run_in(killer, [] { return driver::probe(); });
}

}  // namespace

bool is_under_mps() {
  int devices = 0;
  DRIVER(cuDeviceGetCount)(&devices);
  for (CUdevice device = 0; device < devices; ++device) {
    int is_enabled = 0;
    DRIVER(cuDeviceGetAttribute)(&is_enabled, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device);
    if (is_enabled != 0) return true;
  }
  return false;
}

bool is_ready() { return immortal<KernelKillers>().devices() == objects::Context::devices_in_use(); }

void keep_ready() {
  auto& killers = immortal<KernelKillers>();
  const std::lock_guard changing(killers.changing);
  const driver::RelaxedCapture relaxed;
  const std::set<CUdevice> wanted = objects::Context::devices_in_use();
  const std::set<CUdevice> covered = killers.devices();
  for (const CUdevice device : covered) {
    if (wanted.contains(device)) continue;
    std::unique_lock lock(killers.mutex);
    const KernelKiller unwanted = killers.by_device.extract(device).mapped();
    lock.unlock();
    DRIVER(cuCtxDestroy_v2)(unwanted.context);
  }
  for (const CUdevice device : wanted) {
    if (covered.contains(device)) continue;
    const KernelKiller made = make_killer(device);
    const std::lock_guard lock(killers.mutex);
    killers.by_device.emplace(device, made);
  }
}

bool fire(CUdevice device, driver::Generation generation, CUresult error) {
  auto& killers = immortal<KernelKillers>();
  const std::lock_guard lock(killers.mutex);
  const KernelKiller* killer = killers.find(device, generation);
  if (killer == nullptr) return false;
  if (driver::is_sticky(health_of(*killer))) return true;

  // Set first, since another thread may meet the fault before the launch returns.
  error_of_last = error;
  const driver::Generation before = last_fired.exchange(generation + 1);
  const CUresult result = run_in(*killer, [&] {
    const driver::RelaxedCapture relaxed;
    return DRIVER(cuLaunchKernel)(killer->kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
  });
  if (result == CUDA_SUCCESS || driver::is_sticky(result)) return true;
  last_fired = before;
  return false;
}

CUresult probe(CUdevice device, driver::Generation generation) {
  auto& killers = immortal<KernelKillers>();
  const std::lock_guard lock(killers.mutex);
  const KernelKiller* killer = killers.find(device, generation);
  return killer != nullptr ? health_of(*killer) : CUDA_SUCCESS;
}

bool has_fired(driver::Generation generation) { return last_fired == generation + 1; }

CUresult as_reported(CUresult result, driver::Generation generation) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS && has_fired(generation) ? error_of_last.load() : result;
}

std::vector<CUcontext> evict() {
  auto& killers = immortal<KernelKillers>();
  const std::lock_guard lock(killers.mutex);
  std::vector<CUcontext> contexts;
  for (const auto& [device, killer] : std::exchange(killers.by_device, {}))
    contexts.push_back(killer.context);
  return contexts;
}

}  // namespace unstick::deadline::kernel_killer
