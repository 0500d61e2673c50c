#include "contexts.hpp"

#include <unistd.h>

#include <utility>

#include "memory.hpp"
#include "operations.hpp"

namespace sim {
namespace {

struct Contexts {
  std::array<Context*, device_count> primary{};
  std::map<pid_t, std::vector<CUcontext>> stacks;
};

std::vector<CUcontext>& stack() { return immortal<Contexts>().stacks[gettid()]; }
CUcontext top() { return stack().empty() ? nullptr : stack().back(); }

/// Active or not.
Context& any_context(CUcontext handle) { return get<Context>(handle, CUDA_ERROR_INVALID_CONTEXT); }

unsigned checked_flags(unsigned flags) {
  require((flags & ~CU_CTX_FLAGS_MASK) == 0);
  return flags;
}

void activate(Context& context) {
  context.active.emplace();
  context.id = next_id();
  context.limits = {{CU_LIMIT_STACK_SIZE, 1024},
                    {CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20},
                    {CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20},
                    {CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, 2048},
                    {CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 64},
                    {CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0}};
}

void tear_down(Context& context) {
  const auto storage = std::exchange(context.storage, {});
  unlocked([&] {
    for (const auto& [key, stored] : storage) {
      if (stored.destructor != nullptr) stored.destructor(handle_of(context), key, stored.value);
    }
  });
  end_work_of(context);
  destroy_owned_by(context);
  free_memory_of(context);
  static_cast<ContextState&>(context) = {};
}

size_t& limit_of(CUlimit limit) {
  auto& limits = current_context().limits;
  require(limits.contains(limit), CUDA_ERROR_UNSUPPORTED_LIMIT);
  return limits[limit];
}

void synchronise(Context& context) {
  for (Stream* stream : context.capturing) stream->capture->status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  require(context.capturing.empty(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  wait_for(unfinished_work(context));
}

}  // namespace

void create_primary_contexts() {
  for (CUdevice device = 0; device < device_count; ++device) {
    auto& context = create<Context>({});
    context.device = device;
    immortal<Contexts>().primary[device] = &context;
  }
}

Context& primary_context(CUdevice device) { return *immortal<Contexts>().primary[checked_device(device)]; }

Context& context_of(CUcontext handle) {
  const bool is_current = handle == nullptr && top() != nullptr;
  Context& context = is_current ? get<Context>(top(), CUDA_ERROR_CONTEXT_IS_DESTROYED) : any_context(handle);
  require(context.active.has_value(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

SIM_API cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return enter(__func__, Needs::init, [&] {
    Context& context = primary_context(device);
    out(handle) = handle_of(context);
    if (!context.active) activate(context);
    ++context.retained;
  });
}

SIM_API cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return enter(__func__, Needs::init, [&] {
    Context& context = primary_context(device);
    require(context.retained > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--context.retained == 0) tear_down(context);
  });
}

SIM_API cuDevicePrimaryCtxReset_v2(CUdevice device) {
  return enter(__func__, Needs::init, [&] {
    tear_down(primary_context(device));
    primary_context(device).flags = 0;
  });
}

SIM_API cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
  return enter(__func__, Needs::init, [&] { primary_context(device).flags = checked_flags(flags); });
}

SIM_API cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return enter(__func__, Needs::init, [&] {
    out(flags) = primary_context(device).flags;
    out(active) = primary_context(device).active ? 1 : 0;
  });
}

SIM_API cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams*, unsigned flags, CUdevice device) {
  return enter(__func__, [&] {
    require(handle != nullptr);
    checked_device(device);
    checked_flags(flags);
    auto& context = create<Context>({});
    context.device = device;
    context.flags = flags;
    activate(context);
    stack().push_back(*handle = handle_of(context));
  });
}

SIM_API cuCtxDestroy_v2(CUcontext handle) {
  return enter(__func__, Needs::init, [&] {
    require(handle != nullptr);
    Context& context = any_context(handle);
    require(&context != &primary_context(context.device), CUDA_ERROR_INVALID_CONTEXT);
    tear_down(context);
    destroy(context);
    if (top() == handle) stack().pop_back();
  });
}

SIM_API cuCtxGetCurrent(CUcontext* handle) {
  return enter(__func__, Needs::init, [&] { out(handle) = top(); });
}

SIM_API cuCtxSetCurrent(CUcontext handle) {
  return enter(__func__, Needs::init, [&] {
    if (handle != nullptr) any_context(handle);
    if (!stack().empty()) stack().pop_back();
    if (handle != nullptr) stack().push_back(handle);
  });
}

SIM_API cuCtxPushCurrent_v2(CUcontext handle) {
  return enter(__func__, Needs::init, [&] {
    require(handle != nullptr);
    stack().push_back(handle_of(any_context(handle)));
  });
}

SIM_API cuCtxPopCurrent_v2(CUcontext* handle) {
  return enter(__func__, Needs::init, [&] {
    require(!stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
    out_if_wanted(handle, top());
    stack().pop_back();
  });
}

SIM_API cuCtxGetDevice(CUdevice* device) {
  return enter(__func__, Needs::init, [&] { out(device) = current_context().device; });
}

SIM_API cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  return enter(__func__, Needs::init, [&] { out(device) = context_of(handle).device; });
}

SIM_API cuCtxGetId(CUcontext handle, unsigned long long* id) {
  return enter(__func__, Needs::init, [&] { out(id) = context_of(handle).id; });
}

SIM_API cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  return enter(__func__, Needs::init, [&] {
    context_of(handle);
    out(version) = 3020;
  });
}

SIM_API cuCtxGetFlags(unsigned* flags) {
  return enter(__func__, [&] { out(flags) = current_context().flags; });
}

SIM_API cuCtxSetFlags(unsigned flags) {
  return enter(__func__, [&] { current_context().flags = checked_flags(flags); });
}

SIM_API cuCtxGetLimit(size_t* value, CUlimit limit) {
  return enter(__func__, [&] { out(value) = limit_of(limit); });
}

SIM_API cuCtxSetLimit(CUlimit limit, size_t value) {
  return enter(__func__, [&] { limit_of(limit) = value; });
}

SIM_API cuCtxGetCacheConfig(CUfunc_cache* config) {
  return enter(__func__, [&] { out(config) = current_context().cache_config; });
}

SIM_API cuCtxSetCacheConfig(CUfunc_cache config) {
  return enter(__func__, [&] { current_context().cache_config = config; });
}

SIM_API cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return enter(__func__, [&] {
    current_context();
    out_if_wanted(least, 0);
    out_if_wanted(greatest, greatest_priority);
  });
}

SIM_API cuCtxSynchronize() {
  return enter(__func__, [] { synchronise(current_context()); });
}

SIM_API cuCtxSynchronize_v2(CUcontext handle) {
  return enter(__func__, [&] { synchronise(context_of(handle)); });
}

SIM_API cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0);
    require(any_context(peer).device != current_context().device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(current_context().peer_ids.insert(context_of(peer).id).second,
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

SIM_API cuCtxDisablePeerAccess(CUcontext peer) {
  return enter(__func__, [&] {
    wait_for(unfinished_work(current_context()));
    require(current_context().peer_ids.erase(any_context(peer).id) != 0, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  });
}

}  // namespace sim
