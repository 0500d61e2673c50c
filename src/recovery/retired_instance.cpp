#include "recovery/retired_instance.hpp"

#include "driver/instance_lifetime.hpp"
#include "driver/reservation.hpp"
#include "objects/core/storage.hpp"

namespace unstick::recovery {

void RetiredInstance::begin() {
  if (std::exchange(is_retiring, true)) return;
  std::vector<uint64_t> in_use = objects::handles::all();
  in_use.insert(in_use.end(), shown_arrays.begin(), shown_arrays.end());
  driver::begin_retirement(*instance, std::move(in_use));
}

void RetiredInstance::stop_work() {
  begin();
  const objects::storage::HeldBack held_back;
  for (const auto& [context, driver_side] : std::exchange(contexts, {}))
    context->destroy_in(*instance, driver_side);
}

void RetiredInstance::end_contexts() {
  begin();
  const driver::reservation::KeepHostAccess keep;
  for (const Range each : std::exchange(mappings, {}))
    DRIVER(cuMemUnmap).in (*instance)(each.start, each.size);
  for (const auto each : std::exchange(memory, {})) DRIVER(cuMemRelease).in (*instance)(each);
  for (const Range each : std::exchange(reservations, {})) driver::reservation::end_in(*instance, each);
  stop_work();
  for (CUcontext each : std::exchange(killers, {})) DRIVER(cuCtxDestroy_v2).in (*instance)(each);
}

void RetiredInstance::end() {
  end_contexts();
  for (CUlibrary each : libraries) DRIVER(cuLibraryUnload).in (*instance)(each);
  driver::finish_retirement(*instance, kept_addresses);
}

}  // namespace unstick::recovery
