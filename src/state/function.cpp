#include "state/function.hpp"

#include <set>

namespace unstick::state {
namespace {

struct Names {
  std::mutex mutex;
  std::set<std::string, std::less<>> all;
};

}  // namespace

const std::string& interned(std::string_view name) {
  auto& names = immortal<Names>();
  const std::lock_guard lock(names.mutex);
  return *names.all.emplace(name).first;
}

Kernel::Kernel(Code& code, std::string_view name) : code_(code), name_(interned(name)) {}

CUfunction Kernel::look_up(Context* context) {
  CUkernel kernel = nullptr;
  if (code_.library() != nullptr)
    DRIVER(cuLibraryGetKernel).or_throw(&kernel, code_.library()->real(), name_.c_str());
  if (context == nullptr) return as_function(kernel);

  const driver::ScopedContext scope(context->real());
  CUfunction function = nullptr;
  if (kernel != nullptr) {
    DRIVER(cuKernelGetFunction).or_throw(&function, kernel);
  } else {
    DRIVER(cuModuleGetFunction).or_throw(&function, code_.real_module(), name_.c_str());
  }
  return function;
}

Function& Kernel::function_in(Context& context, CUfunction real) {
  if (const std::lock_guard lock(last_found_mutex_);
      last_found_ && last_found_->context() == &context && last_found_->is_built_as(real)) {
    return *last_found_;
  }
  Function& found = code_.function(name_, &context, real);
  std::shared_ptr<Function> shared = registry<Function>().share(found.held());
  const std::lock_guard lock(last_found_mutex_);
  last_found_ = std::move(shared);
  return found;
}

void Kernel::catch_up() {
  const std::lock_guard lock(mutex_);
  if (generation_ == driver::generation()) return;
  settings.replay();
  generation_ = driver::generation();
}

void Kernel::set_launched(CUdevice device, bool launched) {
  if (launched) {
    ever_launched_on_ |= bit(device);
    launched_on_ |= bit(device);
  } else {
    launched_on_ &= ~bit(device);
  }
}

void Kernel::clear_launched() {
  launched_on_ = 0;
  in_graphs_since = in_no_graph;
}

void Kernel::forget(const Context& context) {
  settings.forget(&context);
  {
    const std::lock_guard lock(last_found_mutex_);
    last_found_ = nullptr;
  }
  const std::vector<Context*> others = Context::all_active();
  const auto shares_device = [&](const Context* other) { return other->device() == context.device(); };
  if (std::none_of(others.begin(), others.end(), shares_device)) launched_on_ &= ~bit(context.device());
}

const std::vector<Kernel::Parameter>& Kernel::parameters(Function& asked_of) {
  if (knows_parameters_.load(std::memory_order_acquire)) return parameters_;
  CUfunction real = asked_of.real();
  std::vector<Parameter> found;
  for (Parameter next;; found.push_back(next)) {
    const CUresult result =
        asked_of.context() != nullptr
            ? DRIVER(cuFuncGetParamInfo)(real, found.size(), &next.offset, &next.size)
            : DRIVER(cuKernelGetParamInfo)(as_kernel(real), found.size(), &next.offset, &next.size);
    if (result == CUDA_ERROR_INVALID_VALUE) break;
    if (result != CUDA_SUCCESS) throw driver::Failure(result, "can't read a kernel's parameters");
  }
  const std::lock_guard lock(mutex_);
  if (!knows_parameters_) parameters_ = std::move(found);
  knows_parameters_ = true;
  return parameters_;
}

CUfunction Function::rebuild() {
  kernel_.catch_up();
  return kernel_.look_up(context_);
}

Function* adopt_function(CUfunction real) {
  const char* name = nullptr;
  CUmodule real_module = nullptr;
  if (DRIVER(cuFuncGetModule)(&real_module, real) == CUDA_SUCCESS) {
    Module* module = registry<Module>().find_real(real_module);
    if (module == nullptr || DRIVER(cuFuncGetName)(&name, real) != CUDA_SUCCESS) return nullptr;
    return module->code().function_held_as(name, module->context(), real);
  }
  return nullptr;
}

void adopt_functions(Module& module) {
  if (module.adopted_in.exchange(driver::generation()) == driver::generation()) return;
  unsigned count = 0;
  if (DRIVER(cuModuleGetFunctionCount)(&count, module.real()) != CUDA_SUCCESS || count == 0) return;
  std::vector<CUfunction> functions(count);
  if (DRIVER(cuModuleEnumerateFunctions)(functions.data(), count, module.real()) != CUDA_SUCCESS) return;
  for (CUfunction each : functions) {
    const char* name = nullptr;
    if (DRIVER(cuFuncGetName)(&name, each) == CUDA_SUCCESS)
      module.code().function_held_as(name, module.context(), each);
  }
}

}  // namespace unstick::state
