#pragma once

#include <cuda.h>

#include <optional>
#include <string>

#include "cli/failure.hpp"

/// The CUDA driver, loaded on first use: the command must start on a machine that has none.
namespace unstick::cli::driver {

/// Its handle from the loader. Throws `Failure` if there is no driver.
void* library();

/// Null if this driver lacks the symbol. Throws `Failure` if there is no driver.
void* find(const char* symbol);

std::string name_of(CUresult result);

template <class Function>
struct Call;

template <class... Parameters>
struct Call<CUresult(Parameters...)> {
  const char* symbol;

  CUresult attempt(Parameters... arguments) const {
    auto* function = reinterpret_cast<CUresult (*)(Parameters...)>(find(symbol));
    return function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_FOUND;
  }

  /// Throws `Failure` unless the call succeeds.
  void operator()(Parameters... arguments) const {
    const CUresult result = attempt(arguments...);
    if (result != CUDA_SUCCESS) throw Failure(symbol + (" returned " + name_of(result)), Status::failed);
  }
};

/// `symbol` is the exported name, with its version suffix.
#define DRIVER(symbol) (::unstick::cli::driver::Call<decltype(symbol)>{#symbol})

/// Initialises the driver and counts its devices. Throws `Failure` if there is no driver or no device.
int start();

struct Version {
  std::string cuda;                    ///< The newest CUDA that it supports, such as "13.0".
  std::optional<std::string> release;  ///< Such as "580.65.06".
};

Version version();

/// One line, with no newline.
std::string to_text(const Version& version);

}  // namespace unstick::cli::driver
