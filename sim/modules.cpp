#include "modules.hpp"

#include "kernels.hpp"
#include "memory.hpp"
#include "queue.hpp"

namespace sim {
namespace {

void require_code(const Image& image) {
  require(image.architecture <= hardware::architecture, CUDA_ERROR_NO_BINARY_FOR_GPU);
}

Module& load(const Image& image, const Context& context, Library* library) {
  require_code(image);
  auto& module = create<Module>({&context, library});
  module.context = &context;
  module.library = library;
  module.image = image;
  for (const auto& [name, variable] : image.variables) {
    if (!variable.imported_as.empty()) {
      module.variables[name] = variable.address;
      continue;
    }
    const std::string& bytes = variable.bytes;
    // A varying place in its pages, so that the address is new even when the pages are the last load's.
    const size_t shift = 256 * (1 + (next_id() + board::count(board::Live::start)) % 15);
    auto node = regions().extract(allocate(Region::Kind::variable, shift + bytes.size(), context).base);
    const CUdeviceptr address = node.key() = node.mapped().base += shift;
    node.mapped().storage += shift;
    node.mapped().size = bytes.size();
    regions().insert(std::move(node));
    bytes.copy(as_pointer<char*>(address), bytes.size());
    module.variables[name] = address;
  }
  return module;
}

Module& module_in(const Context& context, Library& library) {
  if (!library.modules.contains(&context))
    library.modules.emplace(&context, &load(library.image, context, &library));
  return *library.modules[&context];
}

Function& function_named(Module& module, const std::string& name) {
  require(module.image.entries.contains(name), CUDA_ERROR_NOT_FOUND);
  Function*& function = module.functions[name];
  if (function == nullptr) {
    function = &create<Function>({&module});
    function->module = &module;
    function->name = name;
  }
  return *function;
}

Kernel& kernel_named(Library& library, const std::string& name) {
  require_code(library.image);
  require(library.image.entries.contains(name), CUDA_ERROR_NOT_FOUND);
  Kernel*& kernel = library.kernels[name];
  if (kernel == nullptr) {
    kernel = &create<Kernel>({&library});
    kernel->library = &library;
    kernel->name = name;
  }
  return *kernel;
}

void get_global(CUdeviceptr* address, size_t* size, const Module& module, const char* name) {
  require(module.variables.contains(&out(name)) && module.image.variables.at(name).imported_as.empty(),
          CUDA_ERROR_NOT_FOUND);
  out_if_wanted(address, module.variables.at(name));
  out_if_wanted(size, module.image.variables.at(name).bytes.size());
}

void get_parameter(const Entry& entry, size_t index, size_t* offset, size_t* size) {
  const std::vector<Parameter>& parameters = entry.parameters;
  require(index < parameters.size());
  out(offset) = parameters[index].offset;
  out_if_wanted(size, parameters[index].size);
}

/// `code` is a function or a kernel.
int value_or_default(const auto& code, const Attributes& attributes, CUfunction_attribute attribute) {
  if (attributes.contains(attribute)) return attributes.at(attribute);
  const Entry& entry = code.entry();
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return registers_of(code.name, entry);
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return std::min<int>(entry.most_threads, hardware::threads_that_fit(registers_of(code.name, entry)));
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return entry.shared;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return entry.local;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return hardware::shared_by_default - entry.shared;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return CU_SHAREDMEM_CARVEOUT_DEFAULT;
    default:
      return 0;
  }
}

void set_attribute(const Entry& entry, Attributes& attributes, CUfunction_attribute attribute, int value) {
  require(attribute >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  require(value <= hardware::shared_by_opting_in - static_cast<int>(entry.shared));
  attributes[attribute] = value;
}

/// Resolves its undefined symbols by the caller's options.
Image read_and_bind(const void* bytes, unsigned count, const CUjit_option* options, void* const* values) {
  std::map<CUjit_option, void*> given;
  for (unsigned i = 0; i < count; ++i) given[options[i]] = values[i];
  const auto* names = static_cast<const char* const*>(given[CU_JIT_GLOBAL_SYMBOL_NAMES]);
  const auto* addresses = static_cast<const uint64_t*>(given[CU_JIT_GLOBAL_SYMBOL_ADDRESSES]);
  const auto* end = names + reinterpret_cast<uintptr_t>(given[CU_JIT_GLOBAL_SYMBOL_COUNT]);
  Image image = read_image(bytes);
  for (auto& [name, variable] : image.variables) {
    if (variable.imported_as.empty()) continue;
    const auto* found = std::find(names, end, variable.imported_as);
    require(found != end, CUDA_ERROR_NOT_FOUND);
    variable.address = addresses[found - names];
  }
  return image;
}

CUresult load_module(const char* name, CUmodule* handle, const void* ptx, unsigned count = 0,
                     const CUjit_option* options = nullptr, void* const* values = nullptr) {
  return enter(name, [&] {
    require(handle != nullptr);
    *handle = handle_of(load(read_and_bind(ptx, count, options, values), current_context(), nullptr));
  });
}

}  // namespace

Module::~Module() {
  for (const auto& [name, address] : variables) {
    if (image.variables.at(name).imported_as.empty()) regions().erase(address);
  }
  if (library != nullptr) library->modules.erase(context);
}

Function& function_in(const Context& context, const Kernel& kernel) {
  if (kernel.library == nullptr) return *kernel.function;
  return function_named(module_in(context, *kernel.library), kernel.name);
}

Kernel& kernel_of(Function& function) {
  if (Library* library = function.module->library) return kernel_named(*library, function.name);
  if (function.kernel == nullptr) {
    function.kernel = &create<Kernel>({&function});
    function.kernel->function = &function;
    function.kernel->name = function.name;
  }
  return *function.kernel;
}

Function& function_for(const void* function_or_kernel, CUcontext context) {
  if (auto* function = find<Function>(function_or_kernel)) return *function;
  return function_in(context_of(context), get<Kernel>(function_or_kernel));
}

int attribute_of(const Function& function, CUfunction_attribute attribute) {
  const Library* library = function.module->library;
  if (function.attributes.contains(attribute) || library == nullptr ||
      !library->kernels.contains(function.name)) {
    return value_or_default(function, function.attributes, attribute);
  }
  return value_or_default(
      function, library->kernels.at(function.name)->attributes[function.module->context->device], attribute);
}

SIM_API cuModuleLoadData(CUmodule* module, const void* ptx) { return load_module(__func__, module, ptx); }

SIM_API cuModuleLoadDataEx(CUmodule* module, const void* ptx, unsigned count, CUjit_option* options,
                           void** values) {
  return load_module(__func__, module, ptx, count, options, values);
}

SIM_API cuModuleUnload(CUmodule handle) {
  return enter(__func__, [&] {
    const auto& module = get<Module>(handle);
    require(module.library == nullptr, CUDA_ERROR_NOT_PERMITTED);
    wait_for(unfinished_work(*module.context));
    destroy(module);
  });
}

SIM_API cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return enter(__func__, [&] { out(function) = handle_of(function_named(get<Module>(module), &out(name))); });
}

SIM_API cuModuleGetFunctionCount(unsigned* count, CUmodule module) {
  return enter(__func__, [&] { out(count) = get<Module>(module).image.entries.size(); });
}

SIM_API cuModuleGetGlobal_v2(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
  return enter(__func__, [&] { get_global(address, size, get<Module>(module), name); });
}

SIM_API cuFuncGetModule(CUmodule* module, CUfunction function) {
  return enter(__func__, [&] { out(module) = handle_of(*get<Function>(function).module); });
}

/// Every function is loaded with its module.
SIM_API cuFuncLoad(CUfunction function) {
  return enter(__func__, [&] { get<Function>(function); });
}

SIM_API cuFuncGetName(const char** name, CUfunction function) {
  return enter(__func__, [&] { out(name) = get<Function>(function).name.c_str(); });
}

SIM_API cuFuncGetParamInfo(CUfunction handle, size_t index, size_t* offset, size_t* size) {
  return enter(__func__, [&] { get_parameter(get<Function>(handle).entry(), index, offset, size); });
}

SIM_API cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return enter(__func__, [&] { out(value) = attribute_of(get<Function>(function), attribute); });
}

SIM_API cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return enter(__func__, [&] {
    set_attribute(get<Function>(function).entry(), get<Function>(function).attributes, attribute, value);
  });
}

SIM_API cuLibraryLoadData(CUlibrary* handle, const void* ptx, CUjit_option* options, void** values,
                          unsigned count, CUlibraryOption*, void**, unsigned) {
  return enter(__func__, [&] {
    require(handle != nullptr);
    Image image = read_and_bind(ptx, count, options, values);
    auto& library = create<Library>({});
    library.image = std::move(image);
    *handle = handle_of(library);
  });
}

SIM_API cuLibraryUnload(CUlibrary handle) {
  return enter(__func__, Needs::init, [&] {
    const auto& library = get<Library>(handle);
    // Once its contexts have been reset, a faulted driver still unloads a library.
    if (!library.modules.empty()) require_health();
    for (const auto& [context, module] : library.modules) wait_for(unfinished_work(*context));
    destroy(library);
  });
}

SIM_API cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return enter(__func__, [&] { out(kernel) = handle_of(kernel_named(get<Library>(library), &out(name))); });
}

SIM_API cuLibraryGetKernelCount(unsigned* count, CUlibrary library) {
  return enter(__func__, [&] { out(count) = get<Library>(library).image.entries.size(); });
}

SIM_API cuLibraryEnumerateKernels(CUkernel* kernels, unsigned room, CUlibrary handle) {
  return enter(__func__, [&] {
    auto& library = get<Library>(handle);
    require(kernels != nullptr);
    for (const auto& [name, entry] : library.image.entries) {
      if (room-- == 0) return;
      *kernels++ = handle_of(kernel_named(library, name));
    }
  });
}

SIM_API cuLibraryGetModule(CUmodule* module, CUlibrary library) {
  return enter(__func__,
               [&] { out(module) = handle_of(module_in(current_context(), get<Library>(library))); });
}

SIM_API cuLibraryGetGlobal(CUdeviceptr* address, size_t* size, CUlibrary library, const char* name) {
  return enter(__func__,
               [&] { get_global(address, size, module_in(current_context(), get<Library>(library)), name); });
}

SIM_API cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return enter(__func__,
               [&] { out(function) = handle_of(function_in(current_context(), get<Kernel>(kernel))); });
}

SIM_API cuKernelGetLibrary(CUlibrary* library, CUkernel kernel) {
  return enter(__func__, [&] { out(library) = handle_of(out(get<Kernel>(kernel).library)); });
}

SIM_API cuKernelGetName(const char** name, CUkernel kernel) {
  return enter(__func__, [&] { out(name) = get<Kernel>(kernel).name.c_str(); });
}

SIM_API cuKernelGetParamInfo(CUkernel handle, size_t index, size_t* offset, size_t* size) {
  return enter(__func__, [&] { get_parameter(get<Kernel>(handle).entry(), index, offset, size); });
}

SIM_API cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel, CUdevice device) {
  return enter(__func__, [&] {
    out(value) = value_or_default(get<Kernel>(kernel), get<Kernel>(kernel).attributes[checked_device(device)],
                                  attribute);
  });
}

SIM_API cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device) {
  return enter(__func__, [&] {
    set_attribute(get<Kernel>(kernel).entry(), get<Kernel>(kernel).attributes[checked_device(device)],
                  attribute, value);
  });
}

}  // namespace sim
