#include "recovery/faults.hpp"

#include "deadline/kernel_killer.hpp"
#include "driver/assert_messages.hpp"
#include "driver/call_gate.hpp"
#include "driver/scopes.hpp"
#include "objects/core/context.hpp"

namespace unstick::recovery {

CUresult sticky_error() {
  for (objects::Context* context : objects::Context::all_active()) {
    try {
      const driver::ScopedContext scope(context->driver_handle());
      if (const CUresult result = driver::probe(); driver::is_sticky(result)) return result;
    } catch (const driver::Failure& failure) {
      if (driver::is_sticky(failure.code())) return failure.code();
    }
  }
  return CUDA_SUCCESS;
}

bool is_faulted() { return sticky_error() != CUDA_SUCCESS || objects::Context::all_active().empty(); }

void force_unreported_assert() {
  constexpr std::chrono::seconds patience{2};
  driver::run_if_gate_open([&] {
    const auto printed = driver::assert_messages::last_printed(driver::current().code());
    if (!printed || std::chrono::steady_clock::now() < *printed + patience) return;
    if (deadline::kernel_killer::has_fired(driver::generation()) || is_faulted()) return;
    if (deadline::kernel_killer::is_under_mps()) return;
    deadline::kernel_killer::keep_ready();
    for (const CUdevice device : objects::Context::devices_in_use())
      deadline::kernel_killer::fire(device, driver::generation(), CUDA_ERROR_ASSERT);
  });
}

}  // namespace unstick::recovery
