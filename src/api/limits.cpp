#include <fmt/core.h>

#include <cstring>

#include "api/attempt_stream.hpp"
#include "api/protection.hpp"
#include "deadline/limits.hpp"
#include "objects/code/function.hpp"
#include "report/words.hpp"
#include "slicing/pacer.hpp"

namespace unstick::api {
namespace {

unstick_limits limits_of(CUdevice device) {
  const auto get = [&](CUdevice_attribute attribute) { return driver::attribute_of(device, attribute); };
  const auto bytes = [&](CUdevice_attribute attribute) { return static_cast<size_t>(get(attribute)); };
  size_t total = 0;
  check(cuDeviceTotalMem_v2(&total, device), "the GPU's memory can't be learnt");
  std::optional<objects::Duration> slice;
  check(as_driver_call([&] { slice = slicing::Pacer::budget_for(device); }), "the GPU is not usable");
  const deadline::limits::Length deadline = deadline::limits::current();
  return {.multiprocessors = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .threads_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
          .block = {get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
                    get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)},
          .grid = {get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
                   get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)},
          .registers_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK),
          .has_watchdog = get(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT),
          .shared_bytes = bytes(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
          .shared_bytes_opt_in = bytes(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .constant_bytes = bytes(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY),
          .total_bytes = total,
          .slice = slice ? slice->count() : HUGE_VAL,
          .deadline = deadline != deadline::limits::none ? objects::Duration(deadline).count() : HUGE_VAL};
}

}  // namespace

UNSTICK_EXPORT unstick_status unstick_device_limits(int device, unstick_limits* limits, size_t size) {
  return at_boundary([&] {
    if (limits == nullptr) throw invalid("the place for the limits is null");
    constexpr size_t first_size = offsetof(unstick_limits, deadline) + sizeof limits->deadline;
    if (size < first_size || size > sizeof *limits)
      throw invalid(fmt::format("this library's unstick_limits has {} bytes, not {}", sizeof *limits, size));
    require_protection();
    int devices = 0;
    check(cuInit(0), "CUDA can't start");
    check(cuDeviceGetCount(&devices), "the GPUs can't be counted");
    if (device < 0 || device >= devices)
      throw invalid(fmt::format("there is no GPU {}; the last is GPU {}", device, devices - 1));
    const unstick_limits found = limits_of(device);
    std::memcpy(limits, &found, size);
  });
}

UNSTICK_EXPORT unstick_status unstick_largest_block(CUfunction kernel, size_t shared_bytes_per_thread,
                                                    int* threads) {
  return at_boundary([&] {
    if (kernel == nullptr) throw invalid("the kernel is null");
    if (threads == nullptr) throw invalid("the place for the result is null");
    require_protection();
    enter_context();
    bool is_known = false;
    size_t most = 0;
    size_t shared = 0;
    const auto ask = [&] {
      objects::Function* function = objects::registry<objects::Function>().find({kernel});
      if (is_known = function != nullptr; !is_known) return;
      CUfunction driver_side = function->driver_handle_in(*objects::Thread::self().context());
      most = objects::function_attribute(driver_side, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
      shared = objects::function_attribute(driver_side, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    };
    check(as_driver_call(ask), "the kernel can't be examined");
    if (!is_known) throw invalid("that is no loaded kernel's handle");
    if (shared_bytes_per_thread > shared)
      throw invalid(fmt::format(
          "a block of this kernel can have {} bytes of dynamic shared memory, and one thread needs {}",
          report::with_commas(shared), report::with_commas(shared_bytes_per_thread)));
    *threads = static_cast<int>(
        shared_bytes_per_thread != 0 ? std::min(most, shared / shared_bytes_per_thread) : most);
  });
}

}  // namespace unstick::api
