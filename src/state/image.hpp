#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "driver/call.hpp"
#include "ptx/module_facts.hpp"

namespace unstick::state {

/// All that is needed to load a module or a library again.
class Image {
 public:
  /// Keeps a copy, since callers free theirs; but what nvcc embedded in a program stays where it is.
  static Image from_memory(const void* start);
  static Image from_file(const char* path);

  /// Keeps the options that shape the code. False if one of them can't be given again.
  bool set_options(std::span<const CUjit_option> options, void* const* values);

  CUmodule load_module(const driver::Instance& instance) const;
  CUlibrary load_library(const driver::Instance& instance) const;

  size_t size() const;

  /// Compiles other PTX with the options that this was given, and any `more`.
  CUresult load_alike(CUmodule& module, const std::string& text,
                      const std::map<CUjit_option, void*>& more) const;

  struct Source {
    std::string text;
    std::string ptxas_options;
  };

  /// These throw `Malformed`.
  std::vector<Source> sources(unsigned architecture) const;
  std::vector<std::string> targets() const;
  ptx::ModuleFacts facts(CUdevice device) const;

 private:
  const void* data() const { return embedded_ != nullptr ? embedded_ : copy_.data(); }

  std::vector<std::string_view> parts() const;

  const void* embedded_ = nullptr;
  std::string copy_;
  std::vector<CUjit_option> options_;
  std::vector<void*> values_;
};

}  // namespace unstick::state
