#pragma once

#include <string>
#include <string_view>

#include "image.hpp"

/// The simulator's cubins. They have the sections, symbols and call graph of real ones, and PTX in place of
/// machine code.
namespace sim {

std::string write_cubin(std::string_view ptx);

/// Goes by the tables, which may have been changed since they were written. Throws `Error`.
Image read_cubin(const char* cubin);

}  // namespace sim
