#include "kernels.hpp"
#include "queue.hpp"

namespace unstick::sim {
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

std::vector<std::string> copy_arguments(const Function& function, void** pointers, void** extra) {
  require(pointers == nullptr || extra == nullptr);
  const std::string_view packed = packed_arguments(extra);
  std::vector<std::string> arguments;
  for (const Parameter& parameter : function.module->image.entries.at(function.name)) {
    if (pointers != nullptr) {
      arguments.emplace_back(static_cast<const char*>(*pointers++), parameter.size);
    } else {
      require(parameter.offset + parameter.size <= packed.size());
      arguments.emplace_back(packed.substr(parameter.offset, parameter.size));
    }
  }
  return arguments;
}

void launch(const CUlaunchConfig& config, CUfunction handle, void** pointers, void** extra) {
  Stream& stream = stream_of(config.hStream);
  const Kernel* kernel = find<Kernel>(handle);
  const Function& function =
      kernel != nullptr ? function_in(*stream.context, *kernel) : get<Function>(handle);
  require(function.module->context == stream.context, CUDA_ERROR_INVALID_HANDLE);

  const auto limit = [&](CUfunction_attribute of) {
    return static_cast<unsigned>(attribute_of(function, of));
  };
  const uint64_t threads = uint64_t{config.blockDimX} * config.blockDimY * config.blockDimZ;
  require(config.gridDimX != 0 && config.gridDimY != 0 && config.gridDimZ != 0);
  require(threads != 0 && threads <= limit(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  require(config.sharedMemBytes <= limit(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));

  const HostKernel body = host_kernel(function.name);
  if (body == nullptr) throw Error{CUDA_ERROR_NOT_SUPPORTED};
  enqueue(stream, {[body, launched = Launch{&function, copy_arguments(function, pointers, extra)}] {
            body(launched);
          }});
}

}  // namespace

SIM_API cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                       void** arguments, void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, nullptr, 0};
  return enter(__func__, [&] { launch(config, function, arguments, extra); });
}

SIM_API cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  return enter(__func__, [&] { launch(out(config), function, arguments, extra); });
}

}  // namespace unstick::sim
