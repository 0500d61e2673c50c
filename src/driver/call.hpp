#pragma once

#include <algorithm>
#include <atomic>
#include <string_view>

#include "driver/errors.hpp"
#include "driver/instance.hpp"

namespace unstick::driver {

/// A string that can be a template argument.
template <size_t size>
struct Name {
  constexpr Name(const char (&literal)[size]) { std::copy_n(literal, size, text); }
  char text[size]{};
};

/// An exported function of the driver, looked up on first use.
class Symbol {
 public:
  explicit constexpr Symbol(const char* name) : name_(name) {}

  const char* name() const { return name_; }

  /// 0 if this driver lacks the function.
  [[gnu::always_inline]] uintptr_t address_in(const Instance& instance) {
    const uintptr_t offset = offset_.load(std::memory_order_relaxed);
    return offset != 0 ? instance.base() + offset : look_up(instance);
  }

 private:
  [[gnu::cold]] uintptr_t look_up(const Instance& instance);

  const char* name_;
  std::atomic<uintptr_t> offset_ = 0;
};

template <Name name>
inline constinit Symbol symbol{name.text};

/// "CUDA_ERROR_ILLEGAL_ADDRESS"
std::string error_name(CUresult result);

[[noreturn]] inline void throw_failure(const Symbol& called, CUresult result) {
  throw Failure(result, std::string(called.name()) + " returned " + error_name(result));
}

template <class Signature>
class Call;

/// A driver function in one instance. The call takes that instance's driver handles, never app handles.
template <class... Args>
class Call<CUresult(Args...)> {
 public:
  explicit Call(Symbol& called, const Instance& instance = current())
      : symbol_(&called), instance_(&instance) {}

  Call in(const Instance& other) const { return Call(*symbol_, other); }

  CUresult operator()(Args... args) const {
    const auto function = as_pointer<CUresult (*)(Args...)>(symbol_->address_in(*instance_));
    return function != nullptr ? function(args...) : CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER;
  }

  void or_throw(Args... args) const {
    if (const CUresult result = (*this)(args...); result != CUDA_SUCCESS) throw_failure(*symbol_, result);
  }

 private:
  Symbol* symbol_;
  const Instance* instance_;
};

}  // namespace unstick::driver

/// `DRIVER(cuInit)(0)` calls the current instance.
#define DRIVER(name) ::unstick::driver::Call<decltype(::name)>(::unstick::driver::symbol<#name>)
