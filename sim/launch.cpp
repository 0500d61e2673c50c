#include <span>

#include "kernels.hpp"
#include "limits.hpp"
#include "operations.hpp"

namespace sim {
namespace {

std::string_view packed_arguments(void** extra) {
  const char* buffer = nullptr;
  size_t size = 0;
  for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const char*>(extra[1]);
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const size_t*>(extra[1]);
  }
  return buffer != nullptr ? std::string_view(buffer, size) : std::string_view();
}

std::shared_ptr<Arguments> copy_arguments(const Function& function, void** pointers, void** extra) {
  require(pointers == nullptr || extra == nullptr);
  auto copy = std::make_shared<Arguments>();
  copy->packed = packed_arguments(extra);
  copy->packed_size = copy->packed.size();
  copy->extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, copy->packed.data(), CU_LAUNCH_PARAM_BUFFER_SIZE,
                 &copy->packed_size, CU_LAUNCH_PARAM_END};
  for (const Parameter& parameter : function.entry().parameters) {
    if (pointers != nullptr) {
      copy->values.emplace_back(static_cast<const char*>(*pointers++), parameter.size);
    } else {
      require(parameter.offset + parameter.size <= copy->packed_size);
      copy->values.push_back(copy->packed.substr(parameter.offset, parameter.size));
    }
  }
  for (std::string& value : copy->values) copy->pointers.push_back(value.data());
  return copy;
}

void launch(const CUlaunchConfig& config, CUfunction function, void** pointers, void** extra) {
  Stream& stream = stream_of(config.hStream);
  CUcontext context = handle_of(*stream.context);
  Operation operation = kernel_operation({function, config.gridDimX, config.gridDimY, config.gridDimZ,
                                          config.blockDimX, config.blockDimY, config.blockDimZ,
                                          config.sharedMemBytes, pointers, extra, nullptr, context});
  require(operation.parameters.kernel.ctx == context, CUDA_ERROR_INVALID_HANDLE);
  const Function& found = function_for(function, context);
  require_fit(found, config);
  operation.priority = stream.priority;
  if (captured(stream, operation)) return;
  enqueue_kernel(stream, kernel_work(operation));
}

}  // namespace

Operation kernel_operation(const CUDA_KERNEL_NODE_PARAMS_v3& launch) {
  Function& function =
      function_for(launch.func != nullptr ? static_cast<void*>(launch.func) : launch.kern, launch.ctx);
  require_fit(function, launch);
  host_kernel(function);  // So that a kernel which could not run is refused now.

  Operation operation(CU_GRAPH_NODE_TYPE_KERNEL);
  operation.arguments = copy_arguments(function, launch.kernelParams, launch.extra);
  CUDA_KERNEL_NODE_PARAMS_v3& kept = operation.parameters.kernel = launch;
  kept.func = handle_of(function);
  kept.kern = handle_of(kernel_of(function));
  kept.ctx = handle_of(*function.module->context);
  if (launch.kernelParams != nullptr) kept.kernelParams = operation.arguments->pointers.data();
  if (launch.extra != nullptr) kept.extra = operation.arguments->extra.data();
  return operation;
}

Work kernel_work(const Operation& operation) {
  const CUDA_KERNEL_NODE_PARAMS_v3& given = operation.parameters.kernel;
  const auto& function = get<Function>(given.func);
  const Shape grid{given.gridDimX, given.gridDimY, given.gridDimZ};
  const Shape block{given.blockDimX, given.blockDimY, given.blockDimZ};
  // A graph's kernel may have lost the shared memory that it had opted in to.
  const uint64_t wave = std::max<uint64_t>(wave_of(function, volume(block), given.sharedMemBytes), 1);
  const Launch launched{&function, operation.arguments->values, grid, block, (volume(grid) - 1) / wave + 1};
  if (volume(grid) % wave != 0) count(board::Live::part_wave, 1);
  for (const Parameter& each : function.entry().parameters) board::show_parameter(each.name);
  const auto counted = std::make_shared<Counted<board::Live::unfinished_kernel>>();
  return {.run = [launched, counted] { host_kernel (*launched.function)(launched); },
          .lasts = duration_of(launched)};
}

SIM_API cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                       void** arguments, void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, nullptr, 0};
  return enter(__func__, [&] { launch(config, function, arguments, extra); });
}

SIM_API cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                  CUstream stream, void** arguments) {
  CUlaunchAttribute together{};
  together.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  together.value.cooperative = 1;
  const CUlaunchConfig config{grid_x,  grid_y, grid_z, block_x,   block_y,
                              block_z, shared, stream, &together, 1};
  return enter(__func__, [&] { launch(config, function, arguments, nullptr); });
}

SIM_API cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  return enter(__func__, [&] {
    launch(out(config), function, arguments, extra);
    for (const CUlaunchAttribute& each : std::span(config->attrs, config->numAttrs)) {
      if (each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT)
        record(each.value.programmaticEvent.event, stream_of(config->hStream));
      if (each.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
        record(each.value.launchCompletionEvent.event, stream_of(config->hStream));
    }
  });
}

}  // namespace sim
