#include "slicing/variants.hpp"

#include "image/provenance.hpp"
#include "objects/core/thread.hpp"
#include "report/words.hpp"
#include "slicing/ptx/bind_globals.hpp"
#include "slicing/ptx/limit_registers.hpp"
#include "slicing/ptx/slice.hpp"
#include "support/bytes.hpp"
#include "support/mutex.hpp"

namespace unstick::slicing {
namespace {

constexpr const char* by_hand = "launching it in smaller pieces";

[[noreturn]] void give_up(const std::string& reason) { throw NoVariant{{"other", reason, by_hand}}; }

Variants::Text text_of(objects::Kernel& kernel, CUdevice device, FunctionRef<bool(bool)> is_library) {
  const unsigned architecture = driver::architecture_of(device);
  bool is_bare = false;
  try {
    std::vector<objects::Image::Source> texts;
    kernel.code().while_loaded([&] {
      texts = kernel.code().image.sources(architecture);
      is_bare = kernel.code().image.targets().empty();
    });
    if (is_library(!texts.empty()))
      throw NoVariant{{"library", "it is a kernel of NVIDIA's libraries, which unstick never rewrites",
                       "giving the library smaller problems"}};
    for (const auto& [text, options] : texts) {
      std::optional<ptx::Extract> found = ptx::extract_kernel(text, kernel.name());
      if (!found) continue;
      if (const auto option = ptx::option_that_matters(options, found->text))
        give_up("it was built with " + std::string(*option) +
                " for ptxas, which the driver's compiler can't be given");
      return {std::move(*found), ptx::may_assume_short_grid(text)};
    }
  } catch (const ptx::Unsliceable& obstacle) {
    using Cause = ptx::Unsliceable::Cause;
    const char* cause = obstacle.cause == Cause::device_launch   ? "device_launch"
                        : obstacle.cause == Cause::indirect_call ? "indirect_call"
                                                                 : "other";
    throw NoVariant{{cause, obstacle.what(), by_hand}};
  } catch (const Malformed& why) {
    throw NoVariant{{"no_ptx", std::string("its PTX can't be read: ") + why.what(), by_hand}};
  }
  throw NoVariant{
      {"no_ptx", "the program doesn't have the PTX that its code for this GPU was compiled from",
       is_bare ? "loading its PTX: CuPy does with CUPY_COMPILE_WITH_PTX=1, and Triton's is found unless "
                 "TRITON_DISABLE_LINE_INFO is set"
               : "building it with -arch=sm_" + std::to_string(architecture) + ", which keeps the PTX"}};
}

/// Nothing for a variable that the compiler made, and left out of the original.
std::optional<Range> original_of(objects::Code& code, objects::Context& context, const std::string& name) {
  const std::optional<Range> found = code.find_variable(context, name.c_str());
  if (!found && !name.starts_with('$') && !name.starts_with("__"))
    give_up("the driver doesn't say where its variable " + report::demangled(name) + " is");
  return found;
}

std::string rewritten(const ptx::Extract& extract, objects::Kernel& kernel, objects::Context& context,
                      Variants::Form form) {
  const std::string& name = kernel.name();
  std::map<std::string, uint64_t, std::less<>> addresses;
  for (const std::string& each : extract.globals) {
    if (const std::optional<Range> found = original_of(kernel.code(), context, each))
      addresses.emplace(each, found->start);
  }
  try {
    const std::string sliced =
        ptx::slice_kernel(ptx::bind_globals(extract.text, addresses), name, form.cluster);
    return ptx::limit_registers(sliced, name, form.most_registers);
  } catch (const ptx::Unsliceable& obstacle) {
    give_up(obstacle.what());
  } catch (const Malformed& why) {
    give_up(std::string("its PTX can't be rewritten: ") + why.what());
  }
}

CUmodule compiled(const std::string& text, const objects::Image& original, bool is_debug) {
  std::array<char, 512> log{};
  std::map<CUjit_option, void*> options{{CU_JIT_ERROR_LOG_BUFFER, log.data()},
                                        {CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, as_pointer(log.size() - 1)}};
  // Code for a debugger is not optimised, and optimising can change how floating point is rounded.
  if (is_debug) options[CU_JIT_OPTIMIZATION_LEVEL] = nullptr;
  CUmodule module = nullptr;
  const CUresult result = original.load_alike(module, text, options);
  if (result == CUDA_SUCCESS) return module;
  if (driver::is_sticky(result) || result == CUDA_ERROR_OUT_OF_MEMORY)
    throw driver::Failure(result, "loading it again returned " + driver::error_name(result));
  const std::string_view said = log.data();
  give_up("compiling its PTX returned " + driver::error_name(result) + " " +
          std::string(said.substr(0, said.find('\n'))));
}

Variant load(const ptx::Extract& extract, objects::Kernel& kernel, objects::Context& context,
             Variants::Form form) {
  Variant made;
  made.module = compiled(rewritten(extract, kernel, context, form), kernel.code().image, extract.is_debug);
  try {
    DRIVER(cuModuleGetFunction).or_throw(&made.function, made.module, kernel.name().c_str());
    DRIVER(cuFuncLoad).or_throw(made.function);
    for (const std::string& each : extract.constants) {
      const std::optional<Range> from = original_of(kernel.code(), context, each);
      const std::optional<Range> to = objects::find_in_driver(made.module, each.c_str());
      if (from && (!to || to->size != from->size))
        give_up("its constant " + report::demangled(each) + " can't be copied");
      if (from) made.constants.push_back({to->start, from->start, from->size});
    }
  } catch (...) {
    DRIVER(cuModuleUnload)(made.module);
    throw;
  }
  return made;
}

}  // namespace

void Variant::take_attributes(CUfunction original, unsigned shared_bytes) const {
  for (const CUfunction_attribute each : {CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                          CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED}) {
    if (const unsigned wanted = objects::function_attribute(original, each);
        wanted != objects::function_attribute(function, each))
      DRIVER(cuFuncSetAttribute).or_throw(function, each, static_cast<int>(wanted));
  }
  constexpr CUfunction_attribute most_shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  // The limit is only ever raised, since another thread may be launching with more.
  static Mutex<LockKind::variant_attributes> raising;
  if (const std::lock_guard lock(raising); objects::function_attribute(function, most_shared) < shared_bytes)
    DRIVER(cuFuncSetAttribute).or_throw(function, most_shared, static_cast<int>(shared_bytes));
}

void Variant::take_constants(objects::Stream& stream, FunctionRef<bool(CUevent)> wait_for) const {
  if (constants.empty()) return;
  const std::lock_guard lock(copying->mutex);
  if (copying->end == nullptr) DRIVER(cuEventCreate).or_throw(&copying->end, CU_EVENT_DISABLE_TIMING);
  // Two streams copying at once could leave the older values.
  if (copying->stream != stream.timeline().get() && !wait_for(copying->end))
    throw driver::Failure(CUDA_ERROR_NOT_READY, "another stream has yet to run it");
  for (const Constant& each : constants)
    DRIVER(cuMemcpyDtoDAsync_v2).or_throw(each.own, each.original, each.size, stream.driver_handle());
  DRIVER(cuEventRecord).or_throw(copying->end, stream.driver_handle());
  copying->stream = stream.timeline().get();
}

Variants& Variants::of(objects::Kernel& kernel) {
  std::call_once(kernel.has_derived, [&] { kernel.derived = std::make_unique<Variants>(); });
  return static_cast<Variants&>(*kernel.derived);
}

void Variants::read(objects::Kernel& kernel, CUdevice device, FunctionRef<bool(bool)> is_library) {
  const std::lock_guard lock(mutex_);
  if (!sources_.contains(device)) {
    try {
      sources_[device] = {text_of(kernel, device, is_library), {}};
    } catch (const NoVariant& none) {
      sources_[device] = {std::nullopt, none.why};
    }
  }
  if (!sources_[device].text) throw NoVariant{sources_[device].why_not};
}

std::shared_ptr<const Variant> Variants::get(objects::Kernel& kernel, objects::Context& context, Form form,
                                             bool has_long_grid, FunctionRef<void()> before_loading) {
  const std::lock_guard lock(mutex_);
  Source& source = sources_.at(context.device());
  if (!source.text) throw NoVariant{source.why_not};
  if (has_long_grid && source.text->may_assume_short_grid)
    give_up("its compiler may have counted on y and z being at most 65,535");
  const auto known = loaded_.find({&context, form});
  if (known != loaded_.end() && known->second.is_current(context)) return known->second.variant;
  before_loading();
  try {
    auto made = std::make_shared<const Variant>(load(source.text->extract, kernel, context, form));
    loaded_[{&context, form}] = {made, driver::generation(), context.lifetime()};
    return made;
  } catch (const NoVariant& none) {
    source = {std::nullopt, none.why};
    throw;
  }
}

void Variants::unload() {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, each] : std::exchange(loaded_, {})) {
    if (!each.is_current(*key.first)) continue;
    DRIVER(cuModuleUnload)(each.variant->module);
    if (CUevent end = each.variant->copying->end) DRIVER(cuEventDestroy_v2)(end);
  }
}

}  // namespace unstick::slicing
