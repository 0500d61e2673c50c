#pragma once

#include "driver/call_gate.hpp"
#include "intercept/policy.hpp"

/// PyTorch asks a dozen times for each launch which device is current, and whether it has a context. So a
/// thread repeats the driver's last answers, until it makes a call that might change them, or any thread
/// changes a context. Only the calls that take the short path are known not to: see short_path.hpp.
namespace unstick::intercept::questions {

/// Each `as_of` is a reading of `Context::changes`, which is never 0.
struct Answers {
  struct {
    uint64_t as_of;
    CUcontext context;
    CUdevice device;
  } device;
  struct {
    uint64_t as_of;
    CUdevice device;
    unsigned flags;
  } active_primary;
};

inline constinit thread_local Answers answers{};

inline void forget_answers() { answers.device.as_of = answers.active_primary.as_of = 0; }

/// Set before the driver shuts down at exit, and in a forked child. Its answers are errors from then on.
inline std::atomic<bool> is_driver_ending = false;

inline bool still_holds(uint64_t as_of) {
  return as_of == objects::Context::changes() && !is_driver_ending.load(std::memory_order_relaxed);
}

/// The changes of a context that unstick doesn't track go uncounted. And a callback may have been given
/// another context than its thread's.
inline bool may_be_repeated(CUdevice device) {
  const objects::Context* own = objects::Thread::self().active_context();
  return own != nullptr && own->device() == device && !driver::is_in_nested_call();
}

struct GetsDevice : Policy {
  static bool recall(CUdevice* device, CUcontext context = nullptr) {
    if (device == nullptr || context != answers.device.context || !still_holds(answers.device.as_of))
      return false;
    *device = answers.device.device;
    return true;
  }

  template <class... Context>
  static CUresult run(Target<CUdevice*, Context...> target, CUdevice* device, Context... context) {
    const uint64_t as_of = objects::Context::changes();
    const CUresult result = target(device, context...);
    if (result != CUDA_SUCCESS || !may_be_repeated(*device)) return result;
    CUcontext named = first_of<CUcontext>(context...);
    if (named == nullptr || named == objects::Thread::self().context()->app_handle().value)
      answers.device = {as_of, named, *device};
    return result;
  }
};

struct GetsPrimaryState : Policy {
  static bool recall(CUdevice device, unsigned* flags, int* is_active) {
    const auto& known = answers.active_primary;
    if (flags == nullptr || is_active == nullptr || device != known.device || !still_holds(known.as_of))
      return false;
    *flags = known.flags;
    *is_active = 1;
    return true;
  }

  static CUresult run(Target<CUdevice, unsigned*, int*> target, CUdevice device, unsigned* flags,
                      int* is_active) {
    const uint64_t as_of = objects::Context::changes();
    const CUresult result = target.raw(device, flags, is_active);
    if (result == CUDA_SUCCESS && flags != nullptr && is_active != nullptr && *is_active == 1 &&
        may_be_repeated(device) && objects::Thread::self().context()->is_primary())
      answers.active_primary = {as_of, device, *flags};
    return result;
  }
};

}  // namespace unstick::intercept::questions
