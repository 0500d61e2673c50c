#include "intercept/calls/functions.hpp"

#include <span>

#include "intercept/call_errors.hpp"

namespace unstick::intercept {
namespace {

using objects::Function;
using objects::Library;
using objects::Module;

CUfunction hand_out(const Module& module, const char* name, CUfunction driver_side) {
  Function& function = objects::KernelTable::of(module.code()).function(name, &module.context(), driver_side);
  // The look-up gives a library's copy the attributes that were set on the kernel.
  if (module.code().has_copy_in(module.context())) function.kernel().look_up(&module.context());
  return function.app_handle().value;
}

CUkernel hand_out(const Library& library, const char* name, CUkernel driver_side) {
  return objects::as_kernel(objects::KernelTable::of(library.code())
                                .function(name, nullptr, objects::as_function(driver_side))
                                .app_handle()
                                .value);
}

/// The driver fills in as many as there are, and doesn't say how many that was.
template <class Owner, class Found, class CountCall, class NameCall>
void hand_out_all(Owner& owner, Found* found, unsigned room, CountCall get_count, NameCall get_name) {
  unsigned count = 0;
  get_count.or_throw(&count, owner.driver_handle());
  for (Found& each : std::span(found, std::min(count, room))) {
    const char* name = nullptr;
    get_name.or_throw(&name, each);
    each = hand_out(owner, name, each);
  }
}

}  // namespace

CUresult get_module_function(Target<CUfunction*, CUmodule, const char*> target, CUfunction* function,
                             CUmodule module, const char* name) {
  const CUresult result = target(function, module, name);
  const Module* known = registry<Module>().find({module});
  if (result == CUDA_SUCCESS && known != nullptr) *function = hand_out(*known, name, *function);
  if (diagnose::means_no_code(result) && known != nullptr)
    record_no_code(target.site, result, &known->code().image, name);
  return result;
}

CUresult get_library_kernel(Target<CUkernel*, CUlibrary, const char*> target, CUkernel* kernel,
                            CUlibrary library, const char* name) {
  const CUresult result = target(kernel, library, name);
  const Library* known = registry<Library>().find({library});
  if (result == CUDA_SUCCESS && known != nullptr) *kernel = hand_out(*known, name, *kernel);
  if (diagnose::means_no_code(result) && known != nullptr)
    record_no_code(target.site, result, &known->code().image, name);
  return result;
}

CUresult get_kernel_function(Target<CUfunction*, CUkernel> target, CUfunction* function, CUkernel kernel) {
  Function* known = registry<Function>().find({objects::as_function(kernel)});
  objects::Context* context = objects::context_of_code();
  if (Function* of_copy = known != nullptr && function != nullptr ? &known->as_run_in(context) : known;
      of_copy != known) {
    *function = of_copy->app_handle().value;
    return CUDA_SUCCESS;
  }
  const CUresult result = target(function, kernel);
  if (result == CUDA_SUCCESS && known != nullptr && context != nullptr) {
    *function = known->kernel().function_in(*context, *function).app_handle().value;
  }
  if (diagnose::means_no_code(result) && known != nullptr)
    record_no_code(target.site, result, &known->kernel().code().image, known->kernel().name().c_str());
  return result;
}

CUresult list_functions(Target<CUfunction*, unsigned, CUmodule> target, CUfunction* functions, unsigned room,
                        CUmodule module) {
  const CUresult result = target(functions, room, module);
  Module* known = registry<Module>().find({module});
  if (result == CUDA_SUCCESS && known != nullptr) {
    hand_out_all(*known, functions, room, DRIVER(cuModuleGetFunctionCount), DRIVER(cuFuncGetName));
  }
  return result;
}

CUresult list_kernels(Target<CUkernel*, unsigned, CUlibrary> target, CUkernel* kernels, unsigned room,
                      CUlibrary library) {
  const CUresult result = target(kernels, room, library);
  Library* known = registry<Library>().find({library});
  if (result == CUDA_SUCCESS && known != nullptr) {
    hand_out_all(*known, kernels, room, DRIVER(cuLibraryGetKernelCount), DRIVER(cuKernelGetName));
  }
  return result;
}

CUresult get_function_module(Target<CUmodule*, CUfunction> target, CUmodule* module, CUfunction function) {
  const CUresult result = target(module, function);
  const Function* known = registry<Function>().find({function});
  if (result != CUDA_SUCCESS) return result;
  const bool has_home = known != nullptr && known->context() != nullptr;
  *module = (has_home ? known->kernel().code().module_in(*known->context(), *module).app_handle()
                      : registry<Module>().app_handle_for(*module))
                .value;
  return result;
}

CUresult get_kernel_library(Target<CUlibrary*, CUkernel> target, CUlibrary* library, CUkernel kernel) {
  const CUresult result = target(library, kernel);
  if (result == CUDA_SUCCESS) *library = registry<Library>().app_handle_for(*library).value;
  return result;
}

}  // namespace unstick::intercept
