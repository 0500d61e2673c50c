#pragma once

#include "intercept/policy.hpp"

/// Finding the kernels in loaded code, and setting their attributes.
namespace unstick::intercept {

CUresult get_module_function(Target<CUfunction*, CUmodule, const char*> target, CUfunction* function,
                             CUmodule module, const char* name);
CUresult get_library_kernel(Target<CUkernel*, CUlibrary, const char*> target, CUkernel* kernel,
                            CUlibrary library, const char* name);
CUresult get_kernel_function(Target<CUfunction*, CUkernel> target, CUfunction* function, CUkernel kernel);
CUresult list_functions(Target<CUfunction*, unsigned, CUmodule> target, CUfunction* functions, unsigned room,
                        CUmodule module);
CUresult list_kernels(Target<CUkernel*, unsigned, CUlibrary> target, CUkernel* kernels, unsigned room,
                      CUlibrary library);

CUresult get_function_module(Target<CUmodule*, CUfunction> target, CUmodule* module, CUfunction function);
CUresult get_kernel_library(Target<CUlibrary*, CUkernel> target, CUlibrary* library, CUkernel kernel);

/// The driver's own string would end with its instance.
struct GetsName : Policy {
  template <class Driver, class Function>
  static CUresult run(Driver target, const char** name, Function function) {
    const CUresult result = target(name, function);
    if (result == CUDA_SUCCESS) *name = objects::interned(*name).c_str();
    return result;
  }
};

/// Sets an attribute or a preference. The same call is replayed after a switch, with the new driver handle.
struct ConfiguresFunction : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    const CUresult result = target(args...);
    constexpr bool by_kernel = OneOf<CUkernel, Args...>;
    CUfunction app_side =
        by_kernel ? objects::as_function(first_of<CUkernel>(args...)) : first_of<CUfunction>(args...);
    objects::Function* function = registry<objects::Function>().find({app_side});
    if (result == CUDA_SUCCESS && function == nullptr && !by_kernel)
      function = objects::adopt_function(app_side);
    if (result != CUDA_SUCCESS || function == nullptr) return result;

    uint64_t which = first_of<CUfunction_attribute>(args...);
    driver::Symbol& call = target.site.symbol;
    objects::Kernel& kernel = function->kernel();
    const auto apply = [&call, args...](CUfunction driver_side) {
      driver::Call<CUresult(Args...)>(call).or_throw(with_handle(args, driver_side)...);
    };
    if constexpr (by_kernel) {
      // A call that takes a CUkernel ends with the device that it is for.
      which |= uint64_t(std::get<sizeof...(args) - 1>(std::tuple(args...))) << 32;
      kernel.kernel_settings.remember(
          {&call, which}, [apply](CUkernel driver_side) { apply(objects::as_function(driver_side)); });
      for (objects::Context* context : kernel.code().contexts_with_copies()) kernel.look_up(context);
    } else {
      objects::Context* context = function->as_run_in(objects::context_of_code()).context();
      kernel.settings.remember({&call, which, context},
                               [apply, &kernel, context] { apply(kernel.look_up(context)); });
    }
    return result;
  }

 private:
  template <class T>
  static T with_handle(T argument, CUfunction) {
    return argument;
  }
  static CUfunction with_handle(CUfunction, CUfunction driver_side) { return driver_side; }
  static CUkernel with_handle(CUkernel, CUfunction driver_side) { return objects::as_kernel(driver_side); }
};

}  // namespace unstick::intercept
