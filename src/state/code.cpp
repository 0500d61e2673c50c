#include "state/code.hpp"

#include "state/function.hpp"

namespace unstick::state {
namespace {

struct Loaded {
  std::mutex mutex;
  std::map<const Code*, std::shared_ptr<Code>> all;
};

Code& add(Image image, Context* home) {
  auto code = std::make_shared<Code>(std::move(image), home);
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  return *(loaded.all[code.get()] = code);
}

}  // namespace

CUlibrary Library::rebuild() { return code_.image.load_library(driver::current()); }

CUmodule Module::rebuild() {
  const driver::ScopedContext scope(context_.real());
  return code_.library() != nullptr ? code_.real_module() : code_.image.load_module(driver::current());
}

Library& Code::add_library(Image image, CUlibrary real) {
  Code& code = add(std::move(image), nullptr);
  code.library_ = &registry<Library>().add(std::make_shared<Library>(real, code));
  return *code.library_;
}

Module& Code::add_module(Image image, CUmodule real, Context& context) {
  return add(std::move(image), &context).module_in(context, real);
}

void Code::remove() {
  while_loaded([&] {
    is_loaded_ = false;
    facts_.clear();
  });
  for (const auto& [kernel, function] : functions_) registry<Function>().remove(*function);
  for (const Module* module : modules_) registry<Module>().remove(*module);
  if (library_ != nullptr) registry<Library>().remove(*library_);
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  loaded.all.erase(this);
}

std::vector<std::shared_ptr<Code>> Code::all() {
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  std::vector<std::shared_ptr<Code>> found;
  found.reserve(loaded.all.size());
  for (const auto& [key, code] : loaded.all) found.push_back(code);
  return found;
}

void Code::forget(Context& context) {
  for (const auto& code : all()) code->drop_context(context);
}

void Code::drop_context(Context& context) {
  if (belongs_to(context)) return remove();
  const std::lock_guard lock(mutex_);
  std::erase_if(functions_, [&](const auto& each) {
    return each.second->context() == &context && registry<Function>().remove(*each.second);
  });
  std::erase_if(modules_, [&](const Module* each) {
    return &each->context() == &context && registry<Module>().remove(*each);
  });
  for (const auto& [name, kernel] : kernels_) kernel->forget(context);
}

Module& Code::module_in(Context& context, CUmodule real) {
  const std::lock_guard lock(mutex_);
  for (Module* each : modules_) {
    if (&each->context() == &context) return *each;
  }
  return *modules_.emplace_back(&registry<Module>().add(std::make_shared<Module>(real, *this, context)));
}

CUmodule Code::real_module() {
  if (library_ == nullptr) return modules_.front()->real();
  CUmodule module = nullptr;
  DRIVER(cuLibraryGetModule).or_throw(&module, library_->real());
  return module;
}

Function& Code::function(std::string_view name, Context* context, CUfunction real) {
  const std::lock_guard lock(mutex_);
  auto kernel = kernels_.find(name);
  if (kernel == kernels_.end()) {
    auto made = std::make_shared<Kernel>(*this, name);
    kernel = kernels_.emplace(made->name(), made).first;
  }
  const auto [first, last] = functions_.equal_range(kernel->second.get());
  for (auto each = first; each != last; ++each) {
    if (each->second->context() == context && each->second->real() == real) return *each->second;
  }
  kernel->second->catch_up();
  Function& made = registry<Function>().add(std::make_shared<Function>(real, *kernel->second, context));
  functions_.emplace(kernel->second.get(), &made);
  return made;
}

Function* Code::function_held_as(std::string_view name, Context& context, CUfunction real) {
  Function& usual = function(name, &context, real);
  if (usual.held().value == real) return &usual;
  const std::lock_guard lock(mutex_);
  if (handles::is_taken(address_of(real))) return nullptr;
  Function& alias = registry<Function>().add(std::make_shared<Function>(real, usual.kernel(), &context));
  return functions_.emplace(&usual.kernel(), &alias)->second;
}

void Code::move_to(CUlibrary library, CUmodule module) {
  if (library_ != nullptr) return library_->set_real(library);
  modules_.front()->set_real(module);
}

bool Code::while_loaded(FunctionRef<void()> read) {
  const std::lock_guard lock(image_mutex_);
  if (!is_loaded_) return false;
  read();
  return true;
}

void Code::with_facts(CUdevice device, FunctionRef<void(ptx::ModuleFacts&)> use) {
  while_loaded([&] {
    auto known = facts_.find(device);
    if (known == facts_.end()) known = facts_.emplace(device, image.facts(device)).first;
    use(known->second);
    has_read_facts_ = true;
  });
}

std::vector<Kernel*> Code::kernels() {
  const std::lock_guard lock(mutex_);
  std::vector<Kernel*> found;
  found.reserve(kernels_.size());
  for (const auto& [name, kernel] : kernels_) found.push_back(kernel.get());
  return found;
}

}  // namespace unstick::state
