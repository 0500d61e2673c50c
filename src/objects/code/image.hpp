#pragma once

#include <map>
#include <string>
#include <vector>

#include "driver/call.hpp"

namespace unstick::objects {

/// A call's options for the driver's compiler and loader. The driver writes its results over some values.
struct JitOptions {
  JitOptions() = default;
  JitOptions(unsigned count, const CUjit_option* given_options, void* const* given_values);

  void add(CUjit_option option, void* value) {
    options.push_back(option);
    values.push_back(value);
  }

  std::vector<CUjit_option> options;
  std::vector<void*> values;
};

/// Each throws `driver::Failure`. A library reads `image` for as long as it is loaded.
void load(CUmodule& module, const void* image, JitOptions& jit, const driver::Instance& instance);
void load(CUlibrary& library, const void* image, JitOptions& jit, const driver::Instance& instance);

/// A module or a library as the program gave it.
class Image {
 public:
  /// Keeps a copy, since callers free theirs; but what nvcc embedded in a program stays where it is.
  static Image from_memory(const void* start);
  static Image from_file(const char* path);

  /// Keeps the options that shape the code. False if an option can't be given again.
  bool set_options(const JitOptions& given);
  const JitOptions& options() const { return options_; }

  const void* data() const { return embedded_ != nullptr ? embedded_ : copy_.data(); }

  /// The image itself, then any images that were linked into it.
  std::vector<std::string_view> parts() const;

  /// Compiles other PTX with the options that this image was given, and any `more`.
  CUresult load_alike(CUmodule& module, const std::string& text,
                      const std::map<CUjit_option, void*>& more) const;

  struct Source {
    std::string text;
    std::string ptxas_options;
  };

  /// These throw `Malformed`.
  std::vector<Source> sources(unsigned architecture) const;
  std::vector<std::string> targets() const;

 private:
  const void* embedded_ = nullptr;
  std::string copy_;
  JitOptions options_;
};

template <class Handle>
Handle load_as_given(const Image& image, const driver::Instance& instance) {
  JitOptions jit = image.options();
  Handle loaded = nullptr;
  load(loaded, image.data(), jit, instance);
  return loaded;
}

}  // namespace unstick::objects
