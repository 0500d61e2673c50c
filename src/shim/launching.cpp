#include "shim/launching.hpp"

#include "launch/evidence.hpp"
#include "launch/forecast.hpp"

namespace unstick::shim {

std::optional<std::vector<void*>> one_by_one(const Launching& launching, const state::Arguments& arguments) {
  const state::Context* home = launching.function.context();
  if (home != nullptr && home != &launching.stream.context()) return std::nullopt;
  const std::vector<state::Kernel::Parameter>* layout = launching.function.kernel().known_parameters();
  void** const separate = arguments.parameters();
  if (layout == nullptr || (separate != nullptr && arguments.extra() != nullptr)) return std::nullopt;
  const std::string_view packed = state::packed_in(arguments.extra());
  if (packed.size() > (layout->empty() ? 0 : round_up(layout->back().offset + layout->back().size, 16)))
    return std::nullopt;
  std::vector<void*> values;
  for (const auto& [offset, size] : *layout) {
    if (separate != nullptr ? separate[values.size()] == nullptr : offset + size > packed.size())
      return std::nullopt;
    values.push_back(separate != nullptr ? separate[values.size()]
                                         : const_cast<char*>(packed.data()) + offset);
  }
  return values;
}

bool has_good_grid(const launch::Job& job, uint64_t longest) {
  const report::Shape& grid = job.launch.grid;
  uint64_t blocks = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis] == 0 || grid[axis] > (axis == 0 ? INT32_MAX : longest) ||
        grid[axis] % job.footing.cluster[axis] != 0 || __builtin_mul_overflow(blocks, grid[axis], &blocks)) {
      return false;
    }
  }
  return true;
}

uint64_t longest_in_y(CUdevice device) {
  return driver::attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
}

void make_forecast(launch::Job& job) {
  job.sizes = launch::sizes_of(job.launch, job.footing, job.function.kernel(), job.arguments);
  job.forecast = launch::forecast(*job.function.kernel().timings, job.sizes);
}

CUresult queue_sliced(const Launching& launching, const launch::Job& job, const state::Variant& variant,
                      launch::Pacer* pacer) {
  const launch::Turn alone(*launching.stream.timeline(), launch::Turn::Alone());
  if (!alone.is_held())
    throw state::NoVariant{
        {"other", "another thread was in a blocking call on its stream", "a stream for each thread"}};
  launch::find_pointers(job.function.kernel(), launching.launch.parameters, launching.launch.extra,
                        launching.footprint.pointers);
  if (is_capturing(launching.stream)) throw state::NoVariant{{"other", "it is being captured", ""}};
  std::optional<CUresult> result;
  const CUresult queued = queue_launch(launching.site, &launching.stream, launching.footprint, [&] {
    result = launch::queue_slices(job, variant, pacer, launching.footprint);
    if (!result)
      throw state::NoVariant{
          {"other", "its new form could not be launched", "launching it in smaller pieces"}};
    // What has been queued must be accounted for, like any other work.
    return *result == launch::ran_in_part ? CUDA_SUCCESS : *result;
  });
  if (result == launch::ran_in_part) lose_work(*launching.stream.timeline(), *result);
  return result.value_or(queued);
}

std::optional<report::Refusal> why_not(FunctionRef<void()> attempt) {
  try {
    attempt();
    return std::nullopt;
  } catch (const state::NoVariant& none) {
    return none.why;
  } catch (const driver::Failure& failure) {
    if (driver::is_sticky(failure.code())) throw;
    return report::Refusal{"other", failure.what(), "launching it in smaller pieces"};
  }
}

}  // namespace unstick::shim
