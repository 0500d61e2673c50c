#include "state/remains.hpp"

#include "driver/reservation.hpp"
#include "state/storage.hpp"

namespace unstick::state {

void Remains::begin() {
  if (std::exchange(is_retiring, true)) return;
  std::vector<uint64_t> in_use = handles::all();
  in_use.insert(in_use.end(), shown_arrays.begin(), shown_arrays.end());
  instance->begin_retirement(std::move(in_use));
}

void Remains::stop_work() {
  begin();
  const storage::HeldBack held_back;
  for (const auto& [context, real] : std::exchange(contexts, {})) context->destroy_in(*instance, real);
}

void Remains::end_contexts() {
  begin();
  const driver::reservation::KeepHostAccess keep;
  for (const Range each : std::exchange(mappings, {}))
    DRIVER(cuMemUnmap).in (*instance)(each.start, each.size);
  for (const auto each : std::exchange(memory, {})) DRIVER(cuMemRelease).in (*instance)(each);
  for (const Range each : std::exchange(reservations, {})) driver::reservation::end_in(*instance, each);
  stop_work();
  for (CUcontext each : std::exchange(stoppers, {})) DRIVER(cuCtxDestroy_v2).in (*instance)(each);
}

void Remains::end() {
  end_contexts();
  instance->finish_retirement(kept_addresses);
}

}  // namespace unstick::state
