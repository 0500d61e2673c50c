#pragma once

#include <span>

#include "shim/policy.hpp"

/// The calls through which a program finds the driver's other functions.
namespace unstick::shim {

/// One row of `calls.def`, as the program sees it.
struct Export {
  const char* name;
  const void* entry;
};

std::span<const Export> all_exports();

/// Puts the shim's own function in place of the one that the first instance has just given.
void substitute(const char* name, void*& function);

/// Lets the driver choose among versions and variants, and goes by its choice.
struct FindsFunction : Policy {
  static constexpr bool guards_itself = true;

  template <class... Args>
  static CUresult run(Target<const char*, void**, Args...> target, const char* name, void** function,
                      Args... args) {
    const driver::Call<CUresult(const char*, void**, Args...)> call(target.site.symbol, driver::first());
    const CUresult result = call(name, function, args...);
    if (result == CUDA_SUCCESS && function != nullptr && *function != nullptr) substitute(name, *function);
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

}  // namespace unstick::shim
