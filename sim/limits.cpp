#include "limits.hpp"

#include <algorithm>
#include <span>

#include "hardware.hpp"
#include "kernels.hpp"

namespace sim {
namespace {

void require_within(const Shape& shape, const std::array<int, 3>& most) {
  for (size_t i = 0; i < shape.size(); ++i) require(shape[i] != 0 && shape[i] <= unsigned(most[i]));
}

size_t size_of(const Function& function, CUfunction_attribute attribute) {
  return attribute_of(function, attribute);
}

size_t resident_blocks(const Function& function, size_t threads, size_t dynamic_shared) {
  require(threads != 0);
  if (threads > size_of(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) ||
      dynamic_shared > size_of(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)) {
    return 0;
  }
  const size_t in_warps = (threads + hardware::warp - 1) / hardware::warp * hardware::warp;
  const size_t room = std::min(hardware::threads_per_multiprocessor,
                               hardware::threads_that_fit(registers_of(function.name, function.entry())));
  const size_t shared = function.entry().shared + dynamic_shared + hardware::shared_reserved;
  return std::min<size_t>(
      {room / in_warps, hardware::shared_per_multiprocessor / shared, hardware::blocks_per_multiprocessor});
}

}  // namespace

uint64_t wave_of(const Function& function, uint64_t threads, size_t dynamic_shared) {
  return resident_blocks(function, threads, dynamic_shared) * hardware::multiprocessors;
}

void require_fit(const Function& function, const CUDA_KERNEL_NODE_PARAMS_v3& launch) {
  const Shape block{launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  require_within({launch.gridDimX, launch.gridDimY, launch.gridDimZ}, hardware::grid);
  require_within(block, hardware::block);
  require(volume(block) <= function.entry().most_threads);
  require(launch.sharedMemBytes <= size_of(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
  require(function.entry().local <= hardware::local_per_thread);
  require(volume(block) <= size_of(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
          CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

void require_fit(const Function& function, const CUlaunchConfig& config) {
  const Shape grid{config.gridDimX, config.gridDimY, config.gridDimZ};
  const uint64_t threads = volume({config.blockDimX, config.blockDimY, config.blockDimZ});
  for (const CUlaunchAttribute& each : std::span(config.attrs, config.numAttrs)) {
    if (each.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && each.value.cooperative != 0) {
      require(volume(grid) <= wave_of(function, threads, config.sharedMemBytes),
              CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    } else if (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      const Shape cluster{each.value.clusterDim.x, each.value.clusterDim.y, each.value.clusterDim.z};
      require(volume(cluster) <= hardware::blocks_per_cluster, CUDA_ERROR_INVALID_CLUSTER_SIZE);
      for (size_t i = 0; i < grid.size(); ++i)
        require(cluster[i] != 0 && grid[i] % cluster[i] == 0, CUDA_ERROR_INVALID_CLUSTER_SIZE);
    }
  }
}

SIM_API cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                    size_t dynamic_shared) {
  return enter(__func__, [&] {
    out(blocks) = resident_blocks(function_for(function, nullptr), threads, dynamic_shared);
  });
}

}  // namespace sim
