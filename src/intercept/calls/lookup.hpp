#pragma once

#include <span>

#include "intercept/exports.hpp"
#include "intercept/policy.hpp"

/// The calls through which a program finds the driver's other functions.
namespace unstick::intercept {

/// Puts the shim's own function in place of the one that the first instance has just given.
void substitute(const char* name, void*& function);

/// For a name that is asked of the first version of `cuGetProcAddress`, which no later runtime calls.
void look_for_old_runtime(std::string_view name);

/// Why such a runtime leaves the process unprotected.
inline constexpr const char* old_runtime_warning =
    "this process is not protected, since it has a CUDA 11 runtime, whose kernels unstick can't load again: "
    "use a build for CUDA 12 or later";

/// Lets the driver choose among versions and variants, and goes by its choice.
struct FindsFunction : Policy {
  static constexpr bool guards_itself = true;

  template <class... Args>
  static CUresult run(Target<const char*, void**, Args...> target, const char* name, void** function,
                      Args... args) {
    const driver::Call<CUresult(const char*, void**, Args...)> call(target.site.symbol, driver::first());
    const CUresult result = call(name, function, args...);
    if (result == CUDA_SUCCESS && function != nullptr && *function != nullptr) substitute(name, *function);
    if constexpr (!OneOf<CUdriverProcAddressQueryResult*, Args...>) {
      if (result == CUDA_SUCCESS) look_for_old_runtime(name);
    }
    return result;
  }
};

/// Asked of the first instance, whose strings stay valid for good.
struct Constant : Policy {
  static constexpr bool guards_itself = true;

  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    return driver::Call<CUresult(Args...)>(target.site.symbol, driver::first())(args...);
  }
};

CUresult get_export_table(Target<const void**, const CUuuid*> target, const void** table, const CUuuid* id);

}  // namespace unstick::intercept
