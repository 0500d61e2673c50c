#pragma once

#include <span>

#include "intercept/call_errors.hpp"
#include "intercept/policy.hpp"

/// Loading and unloading code, and finding its variables.
namespace unstick::intercept {

/// What a loading call was given: the image itself, or its file.
inline objects::Image image_of(const void* start) { return objects::Image::from_memory(start); }
inline objects::Image image_of(const char* path) { return objects::Image::from_file(path); }

/// A loading call's options for the compiler, where the program expects the results.
struct GivenOptions {
  unsigned count = 0;
  CUjit_option* options = nullptr;
  void** values = nullptr;
};

/// `as_given` makes the program's own call.
CUresult load_module(Site& site, CUmodule& module, objects::Image image, GivenOptions jit,
                     FunctionRef<CUresult()> as_given);
CUresult load_library(Site& site, CUlibrary& library, objects::Image image, GivenOptions jit,
                      std::span<const CUlibraryOption> options, FunctionRef<CUresult()> as_given);

struct LoadsModule : Policy {
  template <class Driver, class Source, class... Options>
  static CUresult run(Driver target, CUmodule* module, Source source, Options... options) {
    const auto as_given = [&] { return target.raw(module, source, options...); };
    if (module == nullptr || source == nullptr) return as_given();
    return load_module(target.site, *module, image_of(source), {options...}, as_given);
  }
};

struct LoadsLibrary : Policy {
  template <class Driver, class Source>
  static CUresult run(Driver target, CUlibrary* library, Source source, CUjit_option* jit_options,
                      void** jit_values, unsigned jit_count, CUlibraryOption* options, void** values,
                      unsigned count) {
    const auto as_given = [&] {
      return target.raw(library, source, jit_options, jit_values, jit_count, options, values, count);
    };
    if (library == nullptr || source == nullptr || (options == nullptr && count != 0)) return as_given();
    return load_library(target.site, *library, image_of(source), {jit_count, jit_options, jit_values},
                        {options, count}, as_given);
  }
};

CUresult unload_module(Target<CUmodule> target, CUmodule module);
CUresult unload_library(Target<CUlibrary> target, CUlibrary library);
CUresult get_library_module(Target<CUmodule*, CUlibrary> target, CUmodule* module, CUlibrary library);

CUresult create_link(Target<unsigned, CUjit_option*, void**, CUlinkState*> target, unsigned count,
                     CUjit_option* options, void** values, CUlinkState* link);
CUresult complete_link(Target<CUlinkState, void**, size_t*> target, CUlinkState link, void** cubin,
                       size_t* size);
CUresult destroy_link(Target<CUlinkState> target, CUlinkState link);

template <class Owner>
using GetGlobal = Target<CUdeviceptr*, size_t*, Owner, const char*>;

CUresult get_module_variable(GetGlobal<CUmodule> target, CUdeviceptr* address, size_t* size, CUmodule module,
                             const char* name);
CUresult get_library_variable(GetGlobal<CUlibrary> target, CUdeviceptr* address, size_t* size,
                              CUlibrary library, const char* name);
CUresult get_managed_variable(GetGlobal<CUlibrary> target, CUdeviceptr* address, size_t* size,
                              CUlibrary library, const char* name);

}  // namespace unstick::intercept
