#include "shim/launches.hpp"

#include "launch/log.hpp"
#include "recovery/ledger.hpp"

namespace unstick::shim {
namespace {

namespace uncarried = state::uncarried;

/// Stands between the driver and the program's function, to see when that has run.
struct HostWork {
  CUhostFn function = nullptr;
  CUstreamCallback callback = nullptr;
  void* data = nullptr;
  CUstream held = nullptr;
  CUresult status = CUDA_SUCCESS;

  static void run_function(void* self) { run_callback(nullptr, CUDA_SUCCESS, self); }

  static void run_callback(CUstream, CUresult status, void* self) {
    const std::unique_ptr<HostWork> work(static_cast<HostWork*>(self));
    // Released first: the function may wake a thread that then expects a recovery to be possible.
    uncarried::release(Kind::host_function, address_of(self));
    if (work->function != nullptr) return work->function(work->data);
    work->callback(work->held, status != CUDA_SUCCESS ? status : work->status, work->data);
  }
};

CUresult submit_host_work(const Site& site, const HostWork& work, FunctionRef<CUresult(HostWork*)> submit) {
  auto owned = std::make_unique<HostWork>(work);
  const uint64_t key = address_of(owned.get());
  uncarried::hold(Kind::host_function, key, site.symbol.name());
  const CUresult result = caught([&] { return submit(owned.get()); });
  if (result == CUDA_SUCCESS) {
    static_cast<void>(owned.release());
  } else {
    uncarried::release(Kind::host_function, key);
  }
  return result;
}

}  // namespace

CUresult launch_kernel(Site& site, const KernelLaunch& launch,
                       FunctionRef<CUresult(CUfunction, void**, void**)> submit) {
  state::Stream* stream = state::Stream::find({launch.stream}, site.per_thread);
  state::Function* function = registry<state::Function>().find({launch.function});
  const auto in_driver = [&] {
    const launch::Arguments arguments(function, launch.parameters, launch.extra);
    const CUresult result = submit(function != nullptr ? function->real() : launch.function,
                                   arguments.parameters(), arguments.extra());
    if (function == nullptr && result == CUDA_SUCCESS) [[unlikely]] {
      function = state::adopt_function(launch.function);
      if (function == nullptr) uncarried::taint(Kind::private_code, site.symbol.name());
    }
    if (function != nullptr && stream != nullptr && (result == CUDA_SUCCESS || driver::is_sticky(result))) {
      function->kernel().note_launched(stream->context().device());
    }
    return result;
  };
  return queue(site, stream, in_driver, [&](state::Tick stamp, bool refused) {
    if (function == nullptr) return stream->timeline()->unlogged.raise(stamp);
    launch::log(*stream->timeline(),
                {&function->kernel().name(), launch.grid, launch.block, refused, 1, stamp});
  });
}

CUresult Launches::run(Target<const CUlaunchConfig*, CUfunction, void**, void**> target,
                       const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  if (config == nullptr) return target(config, function, parameters, extra);
  const KernelLaunch launch{function,
                            config->hStream,
                            {config->gridDimX, config->gridDimY, config->gridDimZ},
                            {config->blockDimX, config->blockDimY, config->blockDimZ},
                            parameters,
                            extra};
  return launch_kernel(target.site, launch, [&](CUfunction real, void** values, void** packed) {
    return target.raw(Argument<const CUlaunchConfig*>(config, target.site).real, real, values, packed);
  });
}

CUresult launch_host_function(Target<CUstream, CUhostFn, void*> target, CUstream stream, CUhostFn function,
                              void* data) {
  state::Stream* known = state::Stream::find({stream}, target.site.per_thread);
  if (known == nullptr || function == nullptr || is_capturing(*known)) return target(stream, function, data);
  return queue(target.site, known, [&] {
    return submit_host_work(target.site, {.function = function, .data = data},
                            [&](HostWork* work) { return target(stream, HostWork::run_function, work); });
  });
}

CUresult add_callback(Target<CUstream, CUstreamCallback, void*, unsigned> target, CUstream stream,
                      CUstreamCallback callback, void* data, unsigned flags) {
  state::Stream* known = state::Stream::find({stream}, target.site.per_thread);
  if (known == nullptr || callback == nullptr) return target(stream, callback, data, flags);
  const auto submit = [&](CUresult status) {
    return submit_host_work(
        target.site, {.callback = callback, .data = data, .held = stream, .status = status},
        [&](HostWork* work) { return target(stream, HostWork::run_callback, work, flags); });
  };
  // A callback always runs, and is given the error of the work before it. That doesn't count as telling.
  const CUresult owed = recovery::ledger::peek(recovery::ledger::cover_of(*known->timeline()));
  return owed != CUDA_SUCCESS ? submit(owed) : queue(target.site, known, [&] { return submit(CUDA_SUCCESS); });
}

}  // namespace unstick::shim
