#include "diagnose/refusal.hpp"

#include <fmt/core.h>

#include "report/words.hpp"
#include "support/bytes.hpp"

namespace unstick::diagnose {
namespace {

using report::Refusal;
using report::Shape;
using report::with_commas;
using Finding = std::optional<Refusal>;

// Registers are handed out in eights, to four warps at a time.
constexpr size_t register_step = 8;
constexpr size_t thread_step = 128;

/// Each check finds nothing if the launch is within that limit. They throw `driver::Failure`.
class Checks {
 public:
  Checks(CUresult result, const Attempted& launch, CUdevice device)
      : result_(result), launch_(launch), device_(device), threads_(report::volume_of(launch.block)) {}

  Finding of_shape() const {
    const uint64_t most = of_gpu(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    if (threads_ > most) {
      return Refusal{"block_size",
                     fmt::format("{} threads are more than the {} a block may have", with_commas(threads_),
                                 with_commas(most)),
                     fmt::format("up to {} threads fit; use more blocks instead", most)};
    }
    if (Finding found = dimensions("block", launch_.block, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)) return found;
    return dimensions("grid", launch_.grid, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
  }

  Finding of_kernel(CUfunction function) {
    function_ = function;
    for (const auto check : {&Checks::threads, &Checks::shared_memory, &Checks::local_memory,
                             &Checks::cooperative_grid, &Checks::cluster}) {
      if (Finding found = (this->*check)()) return found;
    }
    return std::nullopt;
  }

 private:
  uint64_t of_gpu(int attribute) const {
    return driver::attribute_of(device_, static_cast<CUdevice_attribute>(attribute));
  }

  uint64_t of_function(int attribute) const {
    return objects::function_attribute(function_, static_cast<CUfunction_attribute>(attribute));
  }

  Finding dimensions(const std::string& of, const Shape& size, CUdevice_attribute most_in_x) const {
    for (int axis = 0; axis < 3; ++axis) {
      const char name = "xyz"[axis];
      const uint64_t most = of_gpu(most_in_x + axis);
      if (size[axis] == 0) {
        return Refusal{of + "_size", fmt::format("the {}'s {} is 0, and must be at least 1", of, name),
                       "skip the launch when there is no work, and round a quotient up"};
      }
      if (size[axis] <= most) continue;
      return Refusal{of + "_size",
                     fmt::format("the {}'s {} is {}, more than the {} it may be", of, name,
                                 with_commas(size[axis]), with_commas(most)),
                     fmt::format("up to {} fit in {}; {}", most, name,
                                 axis == 0 ? "let each thread do more" : "put the large dimension in x")};
    }
    return std::nullopt;
  }

  Finding threads() const {
    const uint64_t most = of_function(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    if (threads_ <= most) return std::nullopt;

    const uint64_t registers = of_function(CU_FUNC_ATTRIBUTE_NUM_REGS);
    const uint64_t in_block = of_gpu(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
    const uint64_t rounded_registers = round_up(registers, register_step);
    const uint64_t rounded_threads = round_up(threads_, thread_step);
    if (rounded_registers * round_up(most + 1, thread_step) <= in_block) {
      return Refusal{
          "launch_bounds",
          fmt::format("{} threads are more than the {} of the kernel's __launch_bounds__", threads_, most),
          fmt::format("up to {} threads fit; or raise the bound", most)};
    }
    const std::string rounding =
        registers * threads_ > in_block
            ? ""
            : fmt::format(", which the GPU rounds up to {} x {},", rounded_registers, rounded_threads);
    return Refusal{
        "registers",
        fmt::format("{} registers x {} threads{} is more than the {} a block may have", registers, threads_,
                    rounding, with_commas(in_block)),
        fmt::format("up to {} threads fit; or give the kernel __launch_bounds__({}), which holds it to "
                    "{} registers",
                    most, threads_, registers_for(threads_, device_))};
  }

  Finding shared_memory() const {
    const uint64_t dynamic = launch_.shared_bytes;
    const uint64_t allowed = of_function(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    if (dynamic <= allowed) return std::nullopt;
    const uint64_t fixed = of_function(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    const uint64_t opt_in = of_gpu(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    const std::string sum =
        fmt::format("{} static + {} dynamic = {} bytes of shared memory", with_commas(fixed),
                    with_commas(dynamic), with_commas(fixed + dynamic));
    const std::string fits = fmt::format("up to {} dynamic bytes fit", allowed);
    const auto opting_in = [](uint64_t bytes) {
      return fmt::format("cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, {})",
                         bytes);
    };
    if (fixed + dynamic <= opt_in) {
      return Refusal{"shared_memory",
                     fmt::format("{} is more than the {} this kernel may have without opting in to more", sum,
                                 with_commas(fixed + allowed)),
                     fmt::format("{}; or first call {}", fits, opting_in(dynamic))};
    }
    return Refusal{
        "shared_memory",
        fmt::format("{} is more than the {} a block may have even by opting in", sum, with_commas(opt_in)),
        fixed + allowed >= opt_in
            ? fits
            : fmt::format("{}, or {} after {}", fits, opt_in - fixed, opting_in(opt_in - fixed))};
  }

  Finding local_memory() const {
    constexpr uint64_t most = 512 << 10;
    constexpr const char* fix = "make the kernel's local arrays smaller, or allocate them and pass a pointer";
    const uint64_t bytes = of_function(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    // The driver needs a little of the local memory for itself.
    if (constexpr uint64_t reserved = 1024; bytes > most - reserved) {
      return Refusal{
          "local_memory",
          fmt::format("{} bytes of local memory{} is more than the {} a thread may have", with_commas(bytes),
                      bytes > most ? "" : ", with what the driver adds,", with_commas(most)),
          fix};
    }
    size_t free = 0;
    size_t total = 0;
    if (result_ != CUDA_ERROR_OUT_OF_MEMORY || bytes == 0) return std::nullopt;
    DRIVER(cuMemGetInfo_v2).or_throw(&free, &total);
    const uint64_t resident = of_gpu(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                              of_gpu(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    if (bytes * resident <= free) return std::nullopt;
    return Refusal{
        "local_memory",
        fmt::format("{} bytes of local memory x the {} threads that the GPU can hold is {}, more than the "
                    "{} free",
                    with_commas(bytes), with_commas(resident), report::in_units(bytes * resident),
                    report::in_units(free)),
        fix};
  }

  Finding cooperative_grid() const {
    if (!launch_.is_cooperative) return std::nullopt;
    int each = 0;
    DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)
        .or_throw(&each, function_, static_cast<int>(threads_), launch_.shared_bytes);
    const uint64_t multiprocessors = of_gpu(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    const uint64_t most = each * multiprocessors;
    if (report::volume_of(launch_.grid) <= most) return std::nullopt;
    return Refusal{
        "cooperative_grid",
        fmt::format("{} blocks must all run at once, but {} multiprocessors x {} of these blocks is {}",
                    with_commas(report::volume_of(launch_.grid)), multiprocessors, each, with_commas(most)),
        fmt::format("up to {} blocks fit; let each loop over its share of the work", most)};
  }

  Finding cluster() const {
    if (result_ != CUDA_ERROR_INVALID_CLUSTER_SIZE) return std::nullopt;
    Shape size = launch_.cluster;
    for (int axis = 0; axis < 3; ++axis) {
      if (launch_.cluster[0] == 0) size[axis] = of_function(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis);
      if (size[axis] == 0 || launch_.grid[axis] % size[axis] == 0) continue;
      return Refusal{"cluster",
                     fmt::format("the grid's {} is {}, which is not a multiple of the cluster's {}",
                                 "xyz"[axis], launch_.grid[axis], size[axis]),
                     fmt::format("round it up to {}", round_up(launch_.grid[axis], size[axis]))};
    }
    return Refusal{
        "cluster", fmt::format("this kernel can't have clusters of {} blocks here", report::in_words(size)),
        "cudaOccupancyMaxPotentialClusterSize() gives the most; a size in the source must be matched"};
  }

  const CUresult result_;
  const Attempted& launch_;
  const CUdevice device_;
  const uint64_t threads_;
  CUfunction function_ = nullptr;
};

Refusal in_drivers_words(CUresult result) {
  const char* words = nullptr;
  DRIVER(cuGetErrorString)(result, &words);
  return {"other", fmt::format("the driver says: {}", words != nullptr ? words : "nothing more"),
          "CUDA_LOG_FILE=stderr, for the driver's own account"};
}

}  // namespace

unsigned registers_for(uint64_t threads, CUdevice device) {
  const uint64_t in_block = driver::attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
  return in_block / round_up(threads, thread_step) / register_step * register_step;
}

Refusal explain_refusal(CUresult result, const Attempted& launch, objects::Function* function,
                        objects::Context& context) {
  if (means_no_code(result))
    return explain_no_code(result, function != nullptr ? &function->kernel().code().image : nullptr,
                           context.device());
  try {
    const driver::RelaxedCapture relaxed;
    Checks checks(result, launch, context.device());
    Finding found = checks.of_shape();
    if (!found && function != nullptr) {
      found = checks.of_kernel(function->driver_handle_in(context));
    }
    return found ? *found : in_drivers_words(result);
  } catch (const driver::Failure&) {
    return in_drivers_words(result);
  }
}

Refusal explain_no_code(CUresult result, const objects::Image* image, CUdevice device) {
  const unsigned architecture = driver::architecture_of(device);
  const std::string fix = fmt::format("build it with -gencode arch=compute_{0},code=sm_{0}", architecture);
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    return {"no_code",
            fmt::format("it has no code for sm_{}, and its PTX is newer than this driver", architecture),
            fix + ", or update the driver"};
  }
  std::string built_for;
  try {
    for (const std::string& each : image != nullptr ? image->targets() : std::vector<std::string>())
      built_for += (built_for.empty() ? "" : ", ") + each;
  } catch (const Malformed&) {
    built_for.clear();
  }
  return {"no_code",
          fmt::format("this GPU is sm_{}, and the code was built for {}", architecture,
                      built_for.empty() ? "another" : built_for),
          fix};
}

}  // namespace unstick::diagnose
