#include "objects/code/function.hpp"

#include <set>

#include "driver/nccl.hpp"
#include "objects/core/thread.hpp"
#include "objects/core/uncarried.hpp"
#include "report/words.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

struct Names {
  Mutex<LockKind::kernel_names> mutex;
  std::set<std::string, std::less<>> all;
};

}  // namespace

const std::string& interned(std::string_view name) {
  auto& names = immortal<Names>();
  const std::lock_guard lock(names.mutex);
  return *names.all.emplace(name).first;
}

Kernel::Kernel(Code& code, std::string_view name)
    : is_collective(driver::nccl::is_collective(name)), code_(code), name_(interned(name)) {}

CUfunction Kernel::look_up(Context* context) {
  CUkernel kernel = nullptr;
  if (code_.library() != nullptr) {
    CUlibrary library =
        context != nullptr ? code_.driver_library(*context) : code_.library()->driver_handle();
    DRIVER(cuLibraryGetKernel).or_throw(&kernel, library, name_.c_str());
  }
  if (context == nullptr) return as_function(kernel);
  if (kernel != nullptr && code_.has_copy_in(*context)) kernel_settings.replay(kernel);
  const driver::ScopedContext scope(context->driver_handle());
  CUfunction function = nullptr;
  if (kernel != nullptr) {
    DRIVER(cuKernelGetFunction).or_throw(&function, kernel);
  } else {
    DRIVER(cuModuleGetFunction).or_throw(&function, code_.driver_module(*context), name_.c_str());
  }
  return function;
}

Function& Kernel::function_in(Context& context, CUfunction driver_side) {
  if (const std::lock_guard lock(last_found_mutex_);
      last_found_ && last_found_->context() == &context && last_found_->is_built_as(driver_side)) {
    return *last_found_;
  }
  Function& found = KernelTable::of(code_).function(name_, &context, driver_side);
  std::shared_ptr<Function> shared = registry<Function>().share(found.app_handle());
  const std::lock_guard lock(last_found_mutex_);
  last_found_ = std::move(shared);
  return found;
}

void Kernel::catch_up() {
  const std::lock_guard lock(mutex_);
  if (generation_ == driver::generation()) return;
  if (!kernel_settings.is_empty()) kernel_settings.replay(as_kernel(look_up(nullptr)));
  settings.replay();
  generation_ = driver::generation();
}

Function* Kernel::function_of_copy(Context& context) {
  std::unique_lock lock(last_found_mutex_);
  for (const auto& [place, function] : in_copies_) {
    if (place == &context) return function;
  }
  lock.unlock();
  const driver::RelaxedCapture relaxed;
  Function* found = code_.has_copy_in(context)
                        ? &KernelTable::of(code_).function(name_, &context, look_up(&context))
                        : nullptr;
  lock.lock();
  in_copies_.emplace_back(&context, found);
  return found;
}

void Kernel::check_state(Context& context) {
  using uncarried::Kind;
  launched_on_ |= bit(context.device());
  bool is_harmless = true;
  const auto block = [&](Kind kind, const std::string& detail) {
    is_harmless = false;
    // The heap is the context's, and outlives the module that used it.
    uncarried::hold_once(kind, kind == Kind::device_heap ? address_of(&context) : address_of(&code_), detail);
  };
  if (const Placement* placement = code_.placement_in(context)) {
    const ptx::CubinState& state = placement->prepared().state;
    const auto shown = [&] { return report::demangled(name_); };
    if (!placement->why_unplaced().empty())
      block(Kind::unplaced_variables, "that of " + shown() + ": " + placement->why_unplaced());
    if (!state.managed.empty())
      block(Kind::managed_memory, "the variable " + report::demangled(state.managed));
    if (!state.taken_function.empty())
      block(Kind::loaded_address,
            report::demangled(state.taken_function) + ", which " + shown() + " may store");
    if (state.heap_users.may_include(name_)) block(Kind::device_heap, "used by " + shown());
  }
  if (is_harmless) is_harmless_on_ |= bit(context.device());
}

void Kernel::forget(const Context& context) {
  settings.forget(&context);
  is_harmless_on_ &= ~bit(context.device());
  const std::lock_guard lock(last_found_mutex_);
  last_found_ = nullptr;
  std::erase_if(in_copies_, [&](const auto& each) { return each.first == &context; });
}

const std::vector<Kernel::Parameter>& Kernel::parameters(Function& asked_of) {
  if (knows_parameters_.load(std::memory_order_acquire)) return parameters_;
  CUfunction driver_side = asked_of.driver_handle();
  std::vector<Parameter> found;
  for (Parameter next;; found.push_back(next)) {
    const CUresult result =
        asked_of.context() != nullptr
            ? DRIVER(cuFuncGetParamInfo)(driver_side, found.size(), &next.offset, &next.size)
            : DRIVER(cuKernelGetParamInfo)(as_kernel(driver_side), found.size(), &next.offset, &next.size);
    // This error is how the driver says that there are no more parameters, so it shows in the driver's log.
    if (result == CUDA_ERROR_INVALID_VALUE) break;
    if (result != CUDA_SUCCESS) throw driver::Failure(result, "can't read a kernel's parameters");
  }
  const std::lock_guard lock(mutex_);
  if (!knows_parameters_) parameters_ = std::move(found);
  knows_parameters_ = true;
  return parameters_;
}

void Function::mark_in_graph(bool is_graph_known) {
  kernel_.parameters(*this);
  uint64_t before = Kernel::in_no_graph;
  if (kernel_.in_graphs_since == before)
    kernel_.in_graphs_since.compare_exchange_strong(before, ++Kernel::put_in_graphs);
  if (!is_graph_known) kernel_.in_graphs_since = 0;
  if (Context* context = context_ != nullptr ? context_ : Thread::self().active_context())
    kernel_.mark_launched(*context);
}

CUfunction Function::rebuild() {
  kernel_.catch_up();
  return kernel_.look_up(context_);
}

KernelTable& KernelTable::of(Code& code) {
  std::call_once(code.has_kernels_, [&] { code.kernels_ = std::make_shared<KernelTable>(code); });
  return *code.kernels_;
}

Function& KernelTable::function(std::string_view name, Context* context, CUfunction driver_side) {
  const std::lock_guard lock(mutex_);
  auto kernel = kernels_.find(name);
  if (kernel == kernels_.end()) {
    auto made = std::make_shared<Kernel>(code_, name);
    kernel = kernels_.emplace(made->name(), made).first;
  }
  const auto [first, last] = functions_.equal_range(kernel->second.get());
  for (auto each = first; each != last; ++each) {
    if (each->second->context() == context && each->second->driver_handle() == driver_side)
      return *each->second;
  }
  kernel->second->catch_up();
  Function& made =
      registry<Function>().add(std::make_shared<Function>(driver_side, *kernel->second, context));
  functions_.emplace(kernel->second.get(), &made);
  return made;
}

Function* KernelTable::function_known_as(std::string_view name, Context& context, CUfunction driver_side) {
  Function& usual = function(name, &context, driver_side);
  if (usual.app_handle().value == driver_side) return &usual;
  const std::lock_guard lock(mutex_);
  if (handles::is_taken(address_of(driver_side))) return nullptr;
  Function& alias =
      registry<Function>().add(std::make_shared<Function>(driver_side, usual.kernel(), &context));
  return functions_.emplace(&usual.kernel(), &alias)->second;
}

std::vector<Kernel*> KernelTable::all() {
  const std::lock_guard lock(mutex_);
  std::vector<Kernel*> found;
  found.reserve(kernels_.size());
  for (const auto& [name, kernel] : kernels_) found.push_back(kernel.get());
  return found;
}

void KernelTable::forget(const Context& context) {
  const std::lock_guard lock(mutex_);
  std::erase_if(functions_, [&](const auto& each) {
    return each.second->context() == &context && registry<Function>().remove(*each.second);
  });
  for (const auto& [name, kernel] : kernels_) kernel->forget(context);
}

void KernelTable::remove() {
  for (const auto& [kernel, function] : functions_) registry<Function>().remove(*function);
}

Function* adopt_function(CUfunction driver_side) {
  const char* name = nullptr;
  CUmodule driver_module = nullptr;
  if (DRIVER(cuFuncGetModule)(&driver_module, driver_side) == CUDA_SUCCESS) {
    Module* module = registry<Module>().find_by_driver_handle(driver_module);
    if (module == nullptr || DRIVER(cuFuncGetName)(&name, driver_side) != CUDA_SUCCESS) return nullptr;
    return KernelTable::of(module->code()).function_known_as(name, module->context(), driver_side);
  }
  return nullptr;
}

void adopt_functions(Module& module) {
  if (module.adopted_in.exchange(driver::generation()) == driver::generation()) return;
  unsigned count = 0;
  if (DRIVER(cuModuleGetFunctionCount)(&count, module.driver_handle()) != CUDA_SUCCESS || count == 0) return;
  std::vector<CUfunction> functions(count);
  if (DRIVER(cuModuleEnumerateFunctions)(functions.data(), count, module.driver_handle()) != CUDA_SUCCESS)
    return;
  for (CUfunction each : functions) {
    const char* name = nullptr;
    if (DRIVER(cuFuncGetName)(&name, each) == CUDA_SUCCESS)
      KernelTable::of(module.code()).function_known_as(name, module.context(), each);
  }
}

}  // namespace unstick::objects
