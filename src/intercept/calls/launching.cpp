#include "intercept/calls/launching.hpp"

#include "diagnose/evidence.hpp"
#include "recovery/runtime.hpp"
#include "slicing/forecast.hpp"

namespace unstick::intercept {

std::optional<std::vector<void*>> one_by_one(const Launching& launching,
                                             const objects::Arguments& arguments) {
  const objects::Context* home = launching.function.context();
  if (home != nullptr && home != &launching.stream.context()) return std::nullopt;
  const std::vector<objects::Kernel::Parameter>* layout = launching.function.kernel().known_parameters();
  void** const separate = arguments.parameters();
  if (layout == nullptr || (separate != nullptr && arguments.extra() != nullptr)) return std::nullopt;
  const std::string_view packed = objects::packed_in(arguments.extra());
  if (packed.size() > (layout->empty() ? 0 : round_up(layout->back().offset + layout->back().size, 16)))
    return std::nullopt;
  const objects::GivenArguments given(*layout, separate, arguments.extra());
  std::vector<void*> values;
  while (values.size() < layout->size()) {
    if (values.emplace_back(given.at(values.size())) == nullptr) return std::nullopt;
  }
  return values;
}

bool has_good_grid(const slicing::Job& job, uint64_t longest) {
  const report::Shape& grid = job.launch.grid;
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis] == 0 || grid[axis] > (axis == 0 ? INT32_MAX : longest) ||
        grid[axis] % job.occupancy.cluster[axis] != 0) {
      return false;
    }
  }
  return report::volume_of(grid) != UINT64_MAX;
}

uint64_t longest_in_y(CUdevice device) {
  return driver::attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
}

void make_forecast(slicing::Job& job) {
  job.sizes = slicing::sizes_of(job.launch, job.occupancy, job.function.kernel(), job.arguments);
  job.forecast = slicing::forecast(*job.function.kernel().timings, job.sizes);
}

CUresult queue_sliced(const Launching& launching, const slicing::Job& job, const slicing::Variant& variant,
                      slicing::Pacer* pacer) {
  const slicing::StreamLock alone(*launching.stream.timeline(), slicing::StreamLock::Alone());
  if (!alone.is_held())
    throw slicing::NoVariant{
        {"other", "another thread was in a blocking call on its stream", "a stream for each thread"}};
  diagnose::find_pointers(job.function.kernel(), launching.launch.parameters, launching.launch.extra,
                          launching.entry.pointers);
  if (is_capturing(launching.stream)) throw slicing::NoVariant{{"other", "it is being captured", ""}};
  std::optional<CUresult> result;
  launching.entry.stands_out = true;
  const CUresult queued = queue_launch(launching.site, &launching.stream, launching.entry, [&] {
    result = slicing::queue_slices(job, variant, pacer, launching.entry);
    if (!result)
      throw slicing::NoVariant{
          {"other", "its new form could not be launched", "launching it in smaller pieces"}};
    // What has been queued must be accounted for, like any other work.
    return *result == slicing::ran_in_part ? CUDA_SUCCESS : *result;
  });
  if (result == slicing::ran_in_part) lose_work(*launching.stream.timeline(), *result);
  return result.value_or(queued);
}

std::optional<report::Refusal> why_not(FunctionRef<void()> attempt) {
  try {
    attempt();
    return std::nullopt;
  } catch (const slicing::NoVariant& none) {
    return none.why;
  } catch (const driver::Failure& failure) {
    if (driver::is_sticky(failure.code())) throw;
    if (failure.code() == CUDA_ERROR_OUT_OF_MEMORY && recovery::runtime().worker.end_unasked_spare())
      return why_not(attempt);
    return report::Refusal{"other", failure.what(), "launching it in smaller pieces"};
  }
}

}  // namespace unstick::intercept
