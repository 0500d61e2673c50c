#pragma once

#include <span>

#include "shim/complaints.hpp"
#include "shim/policy.hpp"

/// Loading and unloading code, and finding its variables.
namespace unstick::shim {

/// What a loading call was given: the image itself, or its file.
inline state::Image image_of(const void* start) { return state::Image::from_memory(start); }
inline state::Image image_of(const char* path) { return state::Image::from_file(path); }

/// A copy of a call's JIT options, taken before the driver writes its results over them.
struct JitOptions {
  JitOptions() = default;
  JitOptions(unsigned count, const CUjit_option* given_options, void* const* given_values);

  std::vector<CUjit_option> options;
  std::vector<void*> values;
};

void note_loaded(const Site& site, CUmodule& module, state::Image image, const JitOptions& jit);
void note_loaded(const Site& site, CUlibrary& library, state::Image image, const JitOptions& jit,
                 std::span<const CUlibraryOption> options);

inline void note_not_loaded(Site& site, CUresult result, const state::Image& image) {
  note_no_code(site, result, &image, nullptr);
}

struct LoadsModule : Policy {
  template <class Driver, class Source, class... Options>
  static CUresult run(Driver target, CUmodule* module, Source source, Options... options) {
    const JitOptions jit{options...};
    const CUresult result = target.raw(module, source, options...);
    if (result == CUDA_SUCCESS) note_loaded(target.site, *module, image_of(source), jit);
    if (launch::means_no_code(result)) note_not_loaded(target.site, result, image_of(source));
    return result;
  }
};

struct LoadsLibrary : Policy {
  template <class Driver, class Source>
  static CUresult run(Driver target, CUlibrary* library, Source source, CUjit_option* jit_options,
                      void** jit_values, unsigned jit_count, CUlibraryOption* options, void** values,
                      unsigned count) {
    const JitOptions jit(jit_count, jit_options, jit_values);
    const CUresult result =
        target.raw(library, source, jit_options, jit_values, jit_count, options, values, count);
    if (result == CUDA_SUCCESS) note_loaded(target.site, *library, image_of(source), jit, {options, count});
    if (launch::means_no_code(result)) note_not_loaded(target.site, result, image_of(source));
    return result;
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

}  // namespace unstick::shim
