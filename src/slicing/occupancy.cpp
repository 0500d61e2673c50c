#include "slicing/occupancy.hpp"

#include "support/bytes.hpp"

namespace unstick::slicing {

objects::Occupancy occupancy_of(CUfunction function, const diagnose::Attempted& launch, CUdevice device) {
  const auto attribute = [&](int which) {
    return objects::function_attribute(function, static_cast<CUfunction_attribute>(which));
  };
  objects::Occupancy occupancy;
  const auto has_empty_cluster = [](const CUlaunchAttribute& each) {
    const auto& size = each.value.clusterDim;
    return each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && (size.x == 0 || size.y == 0 || size.z == 0);
  };
  if (std::any_of(launch.attributes.begin(), launch.attributes.end(), has_empty_cluster)) return occupancy;
  for (int axis = 0; axis < 3; ++axis) {
    const unsigned required = attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis);
    occupancy.cluster[axis] = std::max(launch.cluster[0] != 0 ? launch.cluster[axis] : required, 1U);
    if (launch.block[axis] > UINT16_MAX || (required != 0 && required != occupancy.cluster[axis]))
      return occupancy;
  }
  const uint64_t threads = report::volume_of(launch.block);
  if (threads == 0 || threads > attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) ||
      launch.shared_bytes > attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)) {
    return occupancy;
  }
  int blocks = 0;
  DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)
      .or_throw(&blocks, function, static_cast<int>(threads), launch.shared_bytes);
  occupancy.multiprocessors = driver::attribute_of(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  // Clusters may fit less well than this, but never better.
  occupancy.wave = blocks * occupancy.multiprocessors / report::volume_of(occupancy.cluster);
  return occupancy;
}

objects::Occupancy usual_occupancy(objects::Function& function, const diagnose::Attempted& launch,
                                   objects::Context& context) {
  objects::Timings& timings = *function.kernel().timings;
  const std::array<uint64_t, 4> key{
      report::volume_of(launch.block), launch.shared_bytes, address_of(&context),
      launch.cluster[0] + (uint64_t{launch.cluster[1]} << 16) + (uint64_t{launch.cluster[2]} << 32)};
  if (const std::lock_guard lock(timings.mutex); timings.occupancy_key == key && timings.occupancy.wave != 0)
    return timings.occupancy;
  const driver::RelaxedCapture relaxed;
  const objects::Occupancy occupancy =
      occupancy_of(function.driver_handle_in(context), launch, context.device());
  const std::lock_guard lock(timings.mutex);
  timings.occupancy_key = key;
  return timings.occupancy = occupancy;
}

report::Shape grid_of(const diagnose::Attempted& launch, const objects::Occupancy& occupancy) {
  return {launch.grid[0] / occupancy.cluster[0], launch.grid[1] / occupancy.cluster[1],
          launch.grid[2] / occupancy.cluster[2]};
}

uint64_t waves_of(const diagnose::Attempted& launch, const objects::Occupancy& occupancy) {
  const uint64_t clusters = report::volume_of(grid_of(launch, occupancy));
  return occupancy.wave == 0 || clusters == 0 ? 1 : (clusters - 1) / occupancy.wave + 1;
}

objects::Sizes sizes_of(const diagnose::Attempted& launch, const objects::Occupancy& occupancy,
                        const objects::Kernel& kernel, std::span<void* const> arguments) {
  // Less than a wave shares each multiprocessor among fewer threads.
  const uint64_t blocks =
      std::min(report::volume_of(launch.grid), occupancy.wave * report::volume_of(occupancy.cluster));
  objects::Sizes sizes{
      static_cast<float>(round_up(blocks, occupancy.multiprocessors) * report::volume_of(launch.block))};
  size_t count = 1;
  for (size_t i = 0; i < arguments.size() && count < sizes.size(); ++i) {
    const size_t size = (*kernel.known_parameters())[i].size;
    if (size != sizeof(int32_t) && size != sizeof(int64_t)) continue;
    const int64_t value = size == sizeof(int32_t) ? load_unaligned<int32_t>(arguments[i])
                                                  : load_unaligned<int64_t>(arguments[i]);
    // Addresses, and most numbers in floating point, are greater than any count of things to do.
    sizes[count++] = value < int64_t{1} << 40 ? static_cast<float>(value) : 0;
  }
  return sizes;
}

}  // namespace unstick::slicing
