#include "intercept/calls/modules.hpp"

#include "intercept/work.hpp"
#include "objects/code/constants.hpp"
#include "objects/program.hpp"
#include "report/words.hpp"

namespace unstick::intercept {
namespace {

using objects::Code;
using objects::Library;
using objects::Module;
namespace uncarried = objects::uncarried;

template <class Owner>
CUresult get_variable(GetGlobal<Owner> target, CUdeviceptr* address, size_t* size, Owner owner,
                      const char* name, Code& code, objects::Context* context) {
  const bool is_valid = (address != nullptr || size != nullptr) && name != nullptr && context != nullptr;
  const objects::Placement* placement = is_valid ? code.placement_in(*context) : nullptr;
  if (placement == nullptr) return target(address, size, owner, name);
  const driver::ScopedContext scope(context->driver_handle());
  const bool is_placed = placement->find(name).has_value();
  // No driver call would be made, and that must not hide a sticky error.
  if (const CUresult health = is_placed ? driver::probe() : CUDA_SUCCESS; health != CUDA_SUCCESS)
    return health;
  const std::optional<Range> found = code.find_variable(*context, name);
  if (!found) return CUDA_ERROR_NOT_FOUND;
  if (size != nullptr) *size = found->size;
  if (address == nullptr) return CUDA_SUCCESS;
  *address = found->start;

  const auto block = [&](Kind kind, const std::string& detail) {
    uncarried::hold_once(kind, address_of(&code), detail);
  };
  const std::string shown = report::demangled(name);
  if (placement->holds_loaded_address(name))
    block(Kind::loaded_address, "the host may have read one from " + shown);
  if (!placement->prepared().state.managed.empty()) {
    block(Kind::managed_memory, "the variable " + report::demangled(placement->prepared().state.managed));
  } else if (!placement->why_unplaced().empty()) {
    block(Kind::unplaced_variables, "that of " + shown + ": " + placement->why_unplaced());
  } else if (!is_placed) {
    objects::constants::note(code, *context, name, *found);
  }
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult unload_in_driver(Target<Handle> target, Code* code, Handle driver_side) {
  const auto unload = [&call = target.site.symbol, code, driver_side] {
    const CUresult result = driver::Call<CUresult(Handle)>(call)(driver_side);
    if (result == CUDA_SUCCESS && code != nullptr) code->unload_copies();
    return result;
  };
  return code != nullptr && objects::Graph::put_off_unloading(*code, unload) ? CUDA_SUCCESS : unload();
}

/// One loading call by the program.
template <class Handle>
class Loading {
 public:
  Loading(Site& site, Handle& handle, const objects::Image& image, GivenOptions given,
          FunctionRef<CUresult()> as_given)
      : jit(given.count, given.options, given.values),
        site_(site),
        handle_(handle),
        given_(given),
        as_given_(as_given),
        image_(image) {}

  /// Throws `driver::Failure`.
  Handle as_given() {
    was_as_given_ = true;
    const CUresult result = as_given_();
    if (diagnose::means_no_code(result)) record_no_code(site_, result, &image_, nullptr);
    if (result != CUDA_SUCCESS) throw driver::Failure(result, "the driver won't load it");
    return handle_;
  }

  CUresult finish(const objects::Object<Handle>& loaded) {
    handle_ = loaded.app_handle().value;
    if (!was_as_given_ && given_.options != nullptr && given_.values != nullptr)
      std::copy_n(jit.values.begin(), given_.count, given_.values);
    return CUDA_SUCCESS;
  }

  objects::JitOptions jit;

 private:
  Site& site_;
  Handle& handle_;
  GivenOptions given_;
  FunctionRef<CUresult()> as_given_;
  const objects::Image& image_;
  bool was_as_given_ = false;
};

}  // namespace

CUresult load_module(Site& site, CUmodule& module, objects::Image image, GivenOptions jit,
                     FunctionRef<CUresult()> as_given) {
  objects::Context* context = objects::Thread::self().active_context();
  if (context == nullptr) return as_given();
  const auto code = std::make_shared<Code>(std::move(image), context);
  Loading loading(site, module, code->image, jit, as_given);
  const bool can_reload = code->set_options(loading.jit);
  const Module& loaded = code->load_module(loading.jit, [&] { return loading.as_given(); });
  if (!can_reload) uncarried::taint(Kind::linked_code, site.symbol.name());
  return loading.finish(loaded);
}

CUresult load_library(Site& site, CUlibrary& library, objects::Image image, GivenOptions jit,
                      std::span<const CUlibraryOption> options, FunctionRef<CUresult()> as_given) {
  const auto is_plain = [](CUlibraryOption each) { return each == CU_LIBRARY_BINARY_IS_PRESERVED; };
  const auto code = std::make_shared<Code>(std::move(image), nullptr);
  Loading loading(site, library, code->image, jit, as_given);
  const bool can_reload =
      std::all_of(options.begin(), options.end(), is_plain) && code->set_options(loading.jit);
  const Library& loaded =
      code->load_library(objects::context_of_code(), loading.jit, [&] { return loading.as_given(); });
  if (!can_reload) uncarried::hold(Kind::linked_code, address_of(code.get()), site.symbol.name());
  return loading.finish(loaded);
}

CUresult unload_module(Target<CUmodule> target, CUmodule module) {
  const Module* known = registry<Module>().find({module});
  if (known != nullptr && known->code().library() != nullptr) return target(module);
  return registry<Module>().destroy(
      {module},
      [&](CUmodule driver_side) {
        return unload_in_driver(target, known != nullptr ? &known->code() : nullptr, driver_side);
      },
      [](Module& gone) { objects::unload(gone.code()); });
}

CUresult unload_library(Target<CUlibrary> target, CUlibrary library) {
  Library* known = registry<Library>().find({library});
  // The library's copies go when the driver's library does.
  if (known != nullptr && !known->code().contexts_with_copies().empty()) known->driver_handle();
  return registry<Library>().destroy(
      {library},
      [&](CUlibrary driver_side) {
        return unload_in_driver(target, known != nullptr ? &known->code() : nullptr, driver_side);
      },
      [](Library& gone) { objects::unload(gone.code()); });
}

CUresult get_library_module(Target<CUmodule*, CUlibrary> target, CUmodule* module, CUlibrary library) {
  const Library* known = registry<Library>().find({library});
  objects::Context* context = objects::context_of_code();
  const CUresult result = known != nullptr && context != nullptr
                              ? target.raw(module, known->code().driver_library(*context))
                              : target(module, library);
  if (result == CUDA_SUCCESS && known != nullptr && context != nullptr) {
    *module = known->code().module_in(*context, *module).app_handle().value;
  }
  if (diagnose::means_no_code(result) && known != nullptr)
    record_no_code(target.site, result, &known->code().image, nullptr);
  return result;
}

CUresult create_link(Target<unsigned, CUjit_option*, void**, CUlinkState*> target, unsigned count,
                     CUjit_option* options, void** values, CUlinkState* link) {
  const CUresult result = target.raw(count, options, values, link);
  if (result != CUDA_SUCCESS) return result;
  const objects::Link& made = registry<objects::Link>().add(std::make_shared<objects::Link>(*link));
  uncarried::hold(Kind::linker, address_of(&made), target.site.symbol.name());
  *link = made.app_handle().value;
  return result;
}

CUresult complete_link(Target<CUlinkState, void**, size_t*> target, CUlinkState link, void** cubin,
                       size_t* size) {
  objects::Link* known = registry<objects::Link>().find({link});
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
  return registry<objects::Link>().destroy(
      {link}, [&](CUlinkState driver_side) { return target.raw(driver_side); },
      [](objects::Link& gone) { uncarried::release(Kind::linker, address_of(&gone)); });
}

CUresult get_module_variable(GetGlobal<CUmodule> target, CUdeviceptr* address, size_t* size, CUmodule module,
                             const char* name) {
  const Module* known = registry<Module>().find({module});
  if (known == nullptr) return target(address, size, module, name);
  return get_variable(target, address, size, module, name, known->code(), &known->context());
}

CUresult get_library_variable(GetGlobal<CUlibrary> target, CUdeviceptr* address, size_t* size,
                              CUlibrary library, const char* name) {
  const Library* known = registry<Library>().find({library});
  if (known == nullptr) return target(address, size, library, name);
  return get_variable(target, address, size, library, name, known->code(), objects::context_of_code());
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

}  // namespace unstick::intercept
