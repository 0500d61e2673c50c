#include "shim/modules.hpp"

#include "shim/work.hpp"
#include "state/program.hpp"
#include "state/variables.hpp"

namespace unstick::shim {
namespace {

using state::Code;
using state::Library;
using state::Module;
namespace uncarried = state::uncarried;

template <class Owner>
CUresult get_variable(GetGlobal<Owner> target, CUdeviceptr* address, size_t* size, Owner owner,
                      const char* name, Code* code, state::Context* context) {
  if (address == nullptr || code == nullptr || context == nullptr) return target(address, size, owner, name);
  size_t bytes = 0;
  const CUresult result = target(address, &bytes, owner, name);
  if (result != CUDA_SUCCESS) return result;
  if (size != nullptr) *size = bytes;
  state::variables::note(*code, *context, name, {*address, bytes});
  return result;
}

template <class Handle>
CUresult unload_in_driver(Target<Handle> target, Code* code, Handle real) {
  const auto unload = [&call = target.site.symbol, real] {
    return driver::Call<CUresult(Handle)>(call)(real);
  };
  return code != nullptr && state::Graph::put_off_unloading(*code, unload) ? CUDA_SUCCESS : unload();
}

}  // namespace

JitOptions::JitOptions(unsigned count, const CUjit_option* given_options, void* const* given_values) {
  if (given_options == nullptr) return;
  options.assign(given_options, given_options + count);
  if (given_values != nullptr) values.assign(given_values, given_values + count);
  values.resize(count);
}

void note_loaded(const Site& site, CUmodule& module, state::Image image, const JitOptions& jit) {
  state::Context* context = state::Thread::self().active_context();
  if (context == nullptr) return;
  if (!image.set_options(jit.options, jit.values.data()))
    uncarried::taint(Kind::linked_code, site.symbol.name());
  module = Code::add_module(std::move(image), module, *context).held().value;
}

void note_loaded(const Site& site, CUlibrary& library, state::Image image, const JitOptions& jit,
                 std::span<const CUlibraryOption> options) {
  const auto is_plain = [](CUlibraryOption each) { return each == CU_LIBRARY_BINARY_IS_PRESERVED; };
  const bool can_reload = image.set_options(jit.options, jit.values.data()) &&
                          std::all_of(options.begin(), options.end(), is_plain);
  const Library* loaded = &Code::add_library(std::move(image), library);
  if (!can_reload) uncarried::hold(Kind::linked_code, address_of(&loaded->code()), site.symbol.name());
  library = loaded->held().value;
}

CUresult unload_module(Target<CUmodule> target, CUmodule module) {
  const Module* known = registry<Module>().find({module});
  if (known != nullptr && known->code().library() != nullptr) return target(module);
  return registry<Module>().destroy(
      {module},
      [&](CUmodule real) {
        return unload_in_driver(target, known != nullptr ? &known->code() : nullptr, real);
      },
      [](Module& gone) { state::unload(gone.code()); });
}

CUresult unload_library(Target<CUlibrary> target, CUlibrary library) {
  const Library* known = registry<Library>().find({library});
  return registry<Library>().destroy(
      {library},
      [&](CUlibrary real) {
        return unload_in_driver(target, known != nullptr ? &known->code() : nullptr, real);
      },
      [](Library& gone) { state::unload(gone.code()); });
}

CUresult get_library_module(Target<CUmodule*, CUlibrary> target, CUmodule* module, CUlibrary library) {
  const CUresult result = target(module, library);
  const Library* known = registry<Library>().find({library});
  state::Context* context = state::Thread::self().active_context();
  if (result == CUDA_SUCCESS && known != nullptr && context != nullptr) {
    *module = known->code().module_in(*context, *module).held().value;
  }
  if (launch::means_no_code(result) && known != nullptr)
    note_not_loaded(target.site, result, known->code().image);
  return result;
}

CUresult create_link(Target<unsigned, CUjit_option*, void**, CUlinkState*> target, unsigned count,
                     CUjit_option* options, void** values, CUlinkState* link) {
  const CUresult result = target.raw(count, options, values, link);
  if (result != CUDA_SUCCESS) return result;
  const state::Link& made = registry<state::Link>().add(std::make_shared<state::Link>(*link));
  uncarried::hold(Kind::linker, address_of(&made), target.site.symbol.name());
  *link = made.held().value;
  return result;
}

CUresult complete_link(Target<CUlinkState, void**, size_t*> target, CUlinkState link, void** cubin,
                       size_t* size) {
  state::Link* known = registry<state::Link>().find({link});
  if (known == nullptr || cubin == nullptr) return target(link, cubin, size);
  if (known->cubin.empty()) {
    size_t bytes = 0;
    if (const CUresult result = target(link, cubin, &bytes); result != CUDA_SUCCESS) return result;
    known->cubin.assign(static_cast<const char*>(*cubin), bytes);
    uncarried::release(Kind::linker, address_of(known));
  }
  *cubin = known->cubin.data();
  if (size != nullptr) *size = known->cubin.size();
  return CUDA_SUCCESS;
}

CUresult destroy_link(Target<CUlinkState> target, CUlinkState link) {
  return registry<state::Link>().destroy(
      {link}, [&](CUlinkState real) { return target.raw(real); },
      [](state::Link& gone) { uncarried::release(Kind::linker, address_of(&gone)); });
}

CUresult get_module_variable(GetGlobal<CUmodule> target, CUdeviceptr* address, size_t* size, CUmodule module,
                             const char* name) {
  const Module* known = registry<Module>().find({module});
  if (known == nullptr) return target(address, size, module, name);
  return get_variable(target, address, size, module, name, &known->code(), &known->context());
}

CUresult get_library_variable(GetGlobal<CUlibrary> target, CUdeviceptr* address, size_t* size,
                              CUlibrary library, const char* name) {
  const Library* known = registry<Library>().find({library});
  if (known == nullptr) return target(address, size, library, name);
  return get_variable(target, address, size, library, name, &known->code(),
                      state::Thread::self().active_context());
}

CUresult get_managed_variable(GetGlobal<CUlibrary> target, CUdeviceptr* address, size_t* size,
                              CUlibrary library, const char* name) {
  const CUresult result = target(address, size, library, name);
  const Library* known = registry<Library>().find({library});
  const uint64_t key = known != nullptr ? address_of(&known->code()) : 0;
  if (result == CUDA_SUCCESS && !uncarried::is_held(Kind::managed_memory, key)) {
    uncarried::hold(Kind::managed_memory, key, target.site.symbol.name());
  }
  return result;
}

}  // namespace unstick::shim
