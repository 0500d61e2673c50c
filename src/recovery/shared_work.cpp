#include "recovery/shared_work.hpp"

#include "deadline/kernel_killer.hpp"
#include "driver/call_gate.hpp"
#include "recovery/faults.hpp"
#include "report/publish.hpp"

namespace unstick::recovery {

void SharedWork::follow(const objects::SharedRecord& record) {
  const std::lock_guard lock(thread_.mutex);
  unfinished_.push_back(record);
  if (!thread_.was_tried()) thread_.start([this] { run(); });
  if (unfinished_.size() == 1) thread_.changed.notify_all();
}

void SharedWork::record_fault(CUresult error) {
  const std::lock_guard lock(thread_.mutex);
  for (const objects::SharedRecord& each : std::exchange(unfinished_, {})) {
    if (each.is_own()) each.mark_lost(error);
  }
}

void SharedWork::run() {
  constexpr std::chrono::milliseconds between_glances{10};
  while (thread_.sleep_for(between_glances)) {
    try {
      driver::run_if_gate_open([&] { look(); });
    } catch (const std::exception& failure) {
      report::say(std::string("a stream waits for work that another process has lost, and can't be ended: ") +
                  failure.what());
    }
    std::unique_lock lock(thread_.mutex);
    thread_.changed.wait(lock, [&] { return thread_.is_exiting || !unfinished_.empty(); });
  }
}

void SharedWork::look() {
  namespace killer = deadline::kernel_killer;
  CUresult lost = CUDA_SUCCESS;
  std::unique_lock lock(thread_.mutex);
  std::erase_if(unfinished_, [&](const objects::SharedRecord& each) {
    const CUresult status = each.status();
    if (status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY)
      lost = driver::is_sticky(status) ? status : CUDA_ERROR_LAUNCH_FAILED;
    return status != CUDA_ERROR_NOT_READY;
  });
  if (unfinished_.empty() && lost == CUDA_SUCCESS) return;
  lock.unlock();
  if (const CUresult error = sticky_error(); error != CUDA_SUCCESS)
    return record_fault(killer::as_reported(error, driver::generation()));
  if (lost == CUDA_SUCCESS) return;
  if (killer::is_under_mps()) throw std::runtime_error("the GPU is shared through MPS");
  killer::keep_ready();
  last_ended_ = driver::generation() + 1;
  for (const CUdevice device : objects::Context::devices_in_use())
    killer::fire(device, driver::generation(), lost);
}

}  // namespace unstick::recovery
