#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/descriptor.hpp"

/// The installed driver's file, and copies of it. Whatever can fail throws `Failure`.
namespace unstick::driver::library {

/// Finds and loads the driver, and looks up `symbols`. Any number of threads may call this. No lock of
/// unstick's is held while the loader's is needed, since the loader's holder may be calling CUDA from a
/// constructor.
void* load(std::span<const char* const> symbols);

/// The offset of one of those symbols in any copy, or 0 if this driver lacks it.
uintptr_t offset_of(std::string_view symbol);

/// Whether the program had already loaded the driver by its path, and so can call it behind unstick's back.
bool is_also_used_directly();

/// Whether the driver had its name before unstick's aliases were loaded, so that they stand in for nothing.
bool came_first();

/// The file that holds this function, if that is neither the driver's nor unstick's.
std::optional<std::string> other_file_with(const void* function);

/// The loader never maps one file twice, so each instance needs a file of its own.
struct Copy {
  void* handle = nullptr;
  Descriptor
      file;  ///< Must stay open while the copy is loaded: the loader knows it by this descriptor's path.
};
Copy load_copy();

/// False if something else keeps the copy loaded.
bool unload(const Copy& copy);

struct Segment {
  uintptr_t start;
  size_t size;
  off_t offset;
  unsigned flags;
};
uintptr_t base_of(void* handle);
std::vector<Segment> segments_of(void* handle);

}  // namespace unstick::driver::library
