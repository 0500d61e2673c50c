#pragma once

#include <span>
#include <string_view>

#include "driver/loaded_code.hpp"

/// What NVIDIA's libraries and the frameworks were seen to do with the driver's errors, and the names by
/// which their frames are known.
namespace unstick::driver::known_libraries {

/// Whether `object` is one of NVIDIA's libraries of kernels.
bool is_kernel_library(const LoadedObject& object);

/// Whether `name` begins with the name of such a library, as the names of its functions do.
bool is_library_function(std::string_view name);

/// Whether `object` is such a library, the runtime or the driver.
bool is_nvidias(const LoadedObject& object);

/// Whether a library's function returns the error of the wait that it ends with.
bool passes_errors_on(std::string_view function);

/// Whether a library's function makes a handle or a plan, which is bad if the function's work is dropped.
bool sets_up(std::string_view function);

/// Whether a library's function does the like when it first allocates.
bool sets_up_at_first_use(std::string_view function);

/// Whether a frame is in PyTorch's or CuPy's allocator, which only asks whether memory can be used again.
bool is_in_allocator(const LoadedObject& object, uintptr_t returns_to);

/// Whether these callers of an allocation are a framework's, which keeps many arrays in one buffer.
bool divides_buffers(const LoadedCode& code, std::span<const uintptr_t> callers);

/// PyTorch takes an error during a convolution for the failure of one algorithm, and tries another.
bool is_choosing_algorithm(const LoadedObject& object, uintptr_t returns_to);

}  // namespace unstick::driver::known_libraries
