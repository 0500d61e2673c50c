#pragma once

#include <link.h>

#include <string>
#include <string_view>
#include <vector>

#include "support/free_ranges.hpp"
#include "support/function_ref.hpp"

/// The program and the libraries that are loaded. Nothing here takes the loader's lock, which may be held by
/// a thread that is waiting at the call gate.
namespace unstick::driver {

/// Empty for the program.
std::string path_of(const dl_phdr_info& object);

struct LoadedObject {
  std::string path;
  uint64_t base = 0;
  Range code = {};
  uint64_t dynamic_section = 0;

  std::string_view file_name() const { return std::string_view(path).substr(path.rfind('/') + 1); }

  /// The mangled name of the function at `address`; empty if the file doesn't say. These three methods search
  /// the file's own tables.
  std::string_view function_at(uint64_t address) const;
  bool has_function(bool (*is_wanted)(std::string_view mangled)) const;

  /// The name of the function that the loader puts in this slot.
  std::string_view import_at(uint64_t slot) const;
};

class LoadedCode {
 public:
  LoadedCode();

  /// Null if the address is in no object's code.
  const LoadedObject* at(uint64_t address) const;
  const std::vector<LoadedObject>& all() const { return objects_; }

 private:
  std::vector<LoadedObject> objects_;
};

struct Caller {
  uint64_t function;
  uint64_t return_address;
};

/// Tries this thread's frames, from the innermost.
bool any_caller(FunctionRef<bool(Caller)> is_wanted);

/// Whether this thread is in a library's constructor or destructor, where it may hold the loader's lock.
bool is_called_by_loader();

}  // namespace unstick::driver
