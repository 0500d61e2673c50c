#pragma once

#include "contexts.hpp"
#include "image.hpp"

namespace sim {

using Attributes = std::map<CUfunction_attribute, int>;

struct Code;
struct Function;
struct Kernel;
struct Library;

struct Module : Resource {
  using Handle = CUmodule;
  ~Module() override;

  Counted<board::Live::module> counted_as_module;
  const Context* context = nullptr;
  Library* library = nullptr;
  Image image;
  std::map<std::string, CUdeviceptr> variables;
  std::map<std::string, Function*> functions;
};

struct Function : Resource {
  using Handle = CUfunction;
  const Module* module = nullptr;
  Kernel* kernel = nullptr;  ///< Made when it is first asked for.
  std::string name;
  Attributes attributes;
  mutable std::shared_ptr<const Code> code;  ///< Decoded when it is first interpreted.

  const Entry& entry() const { return module->image.entries.at(name); }
};

struct Library : Resource {
  using Handle = CUlibrary;
  Image image;
  std::map<std::string, Kernel*> kernels;
  std::map<const Context*, Module*> modules;  ///< Loaded into a context when it first needs one.
};

struct Kernel : Resource {
  using Handle = CUkernel;
  Library* library = nullptr;
  Function* function = nullptr;  ///< Its only one, if it comes from a module with no library.
  std::string name;
  std::array<Attributes, device_count> attributes;

  const Entry& entry() const {
    return library != nullptr ? library->image.entries.at(name) : function->entry();
  }
};

Function& function_in(const Context& context, const Kernel& kernel);
Kernel& kernel_of(Function& function);

/// A handle of either kind, as launches take them. A null context is the current one.
Function& function_for(const void* function_or_kernel, CUcontext context);

/// The function's own setting, else its kernel's on that device, else the default.
int attribute_of(const Function& function, CUfunction_attribute attribute);

}  // namespace sim
