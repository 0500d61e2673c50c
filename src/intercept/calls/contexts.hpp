#pragma once

#include "intercept/policy.hpp"

namespace unstick::intercept {

CUresult initialise(Target<unsigned> target, unsigned flags);

CUresult retain_primary(Target<CUcontext*, CUdevice> target, CUcontext* context, CUdevice device);
CUresult set_primary_flags(Target<CUdevice, unsigned> target, CUdevice device, unsigned flags);

/// The three ways to end a context. After a fault that was left sticky, each brings a working GPU.
CUresult release_primary(Target<CUdevice> target, CUdevice device);
CUresult reset_primary(Target<CUdevice> target, CUdevice device);
CUresult destroy_context(Target<CUcontext> target, CUcontext context);

CUresult set_current(Target<CUcontext> target, CUcontext context);
CUresult push_current(Target<CUcontext> target, CUcontext context);
CUresult pop_current(Target<CUcontext*> target, CUcontext* popped);
CUresult get_context_id(Target<CUcontext, unsigned long long*> target, CUcontext context,
                        unsigned long long* id);

CUresult set_peer_access(CUresult result, CUcontext peer, bool enabled);

/// `is_special`: the context was made with parameters that a successor would lack.
void mark_created(const Site& site, CUcontext& context, unsigned flags, CUdevice device, bool is_special);

struct CreatesContext : Policy {
  template <class... Args>
  static CUresult run(Target<CUcontext*, Args...> target, CUcontext* context, Args... args) {
    const CUdevice device = std::get<sizeof...(args) - 1>(std::tuple(args...));
    target.site.request.device = device;
    const CUresult result = target.raw(context, args...);
    if (result != CUDA_SUCCESS) return result;
    const auto* parameters = first_of<CUctxCreateParams*>(args...);
    const bool is_special = first_of<CUexecAffinityParam*>(args...) != nullptr ||
                            (parameters != nullptr &&
                             (parameters->numExecAffinityParams > 0 || parameters->cigParams != nullptr));
    mark_created(target.site, *context, first_of<unsigned>(args...), device, is_special);
    return result;
  }
};

/// Sets a limit, the flags or a preference of the current context. The same call is replayed after a switch.
struct ConfiguresContext : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    const CUresult result = target.raw(args...);
    objects::Context* context = objects::Thread::self().active_context();
    if (result != CUDA_SUCCESS || context == nullptr) return result;
    objects::Context::count_change();
    driver::Symbol& call = target.site.symbol;
    context->settings.remember({&call, first_of<CUlimit>(args...)},
                               [&call, args...](const driver::Instance& next) {
                                 driver::Call<CUresult(Args...)>(call, next).or_throw(args...);
                               });
    return result;
  }
};

template <bool enabled>
struct SetsPeerAccess : Policy {
  template <class... Flags>
  static CUresult run(Target<CUcontext, Flags...> target, CUcontext peer, Flags... flags) {
    return set_peer_access(target(peer, flags...), peer, enabled);
  }
};

}  // namespace unstick::intercept
