#include "objects/code/code.hpp"

#include <set>

#include "report/deadlock.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

struct Loaded {
  Mutex<LockKind::loaded_code> mutex;
  std::map<const Code*, std::shared_ptr<Code>> all;
};

void add(const std::shared_ptr<Code>& code) {
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  loaded.all[code.get()] = code;
}

/// If the devices differ, a library that has been cut down to one cubin could not answer questions about
/// every device.
bool are_devices_alike() {
  static const bool are_alike = [] {
    int count = 0;
    DRIVER(cuDeviceGetCount).or_throw(&count);
    std::set<unsigned> architectures;
    for (CUdevice device = 0; device < count; ++device) architectures.insert(driver::architecture_of(device));
    return architectures.size() == 1;
  }();
  return are_alike;
}

}  // namespace

/// A library for a context other than the first. A copy with no state is never loaded.
class Code::Copy final : public LoadedLibrary {
 public:
  Copy(Code& code, std::shared_ptr<const PreparedImage> prepared, Context& context)
      : placement(std::move(prepared), context), code_(code) {}

  Placement placement;

 private:
  CUlibrary rebuild() override { return code_.load_again<CUlibrary>(&placement); }

  Code& code_;
};

CUlibrary Library::rebuild() {
  if (code_.first_context_ == nullptr) return code_.load_ahead<CUlibrary>(driver::current());
  return code_.load_again<CUlibrary>(code_.first_.get());
}

CUmodule Module::rebuild() {
  const driver::ScopedContext scope(context_.driver_handle());
  if (code_.library() != nullptr) return code_.driver_module(context_);
  return code_.first_ ? code_.load_again<CUmodule>(code_.first_.get())
                      : code_.load_ahead<CUmodule>(driver::current());
}

Code::Code(Image loaded, Context* home) : image(std::move(loaded)), home_(home) {}

Code::~Code() = default;

template <class Handle>
Handle Code::load_first(Context& context, JitOptions& jit, FunctionRef<Handle()> as_given) {
  const driver::RelaxedCapture relaxed;
  const unsigned architecture = driver::architecture_of(context.device());
  prepared_[architecture] = std::make_shared<const PreparedImage>(image, architecture, jit);
  first_ = std::make_unique<Placement>(prepared_[architecture], context);
  first_context_ = &context;
  return first_->load(jit, as_given);
}

template <class Handle>
Handle Code::load_again(Placement* placement) {
  JitOptions jit = image.options();
  return placement->load<Handle>(jit, [&] { return load_as_given<Handle>(image, driver::current()); });
}

template <class Handle>
Handle Code::load_ahead(const driver::Instance& instance) const {
  return first_ ? first_->load_unsettled<Handle>(image, instance) : load_as_given<Handle>(image, instance);
}

template CUmodule Code::load_ahead(const driver::Instance&) const;
template CUlibrary Code::load_ahead(const driver::Instance&) const;

bool Code::has_cubin() const {
  return first_ && first_->why_unplaced().empty() &&
         (!first_->prepared().is_compiled || !first_->prepared().cubin.empty());
}

Module& Code::load_module(JitOptions& jit, FunctionRef<CUmodule()> as_given) {
  Module& module = module_in(*home_, is_placed_ ? load_first(*home_, jit, as_given) : as_given());
  add(shared_from_this());
  return module;
}

Library& Code::load_library(Context* current, JitOptions& jit, FunctionRef<CUlibrary()> as_given) {
  const bool has_first = is_placed_ && current != nullptr && are_devices_alike();
  CUlibrary driver_side = has_first ? load_first(*current, jit, as_given) : as_given();
  library_ = &registry<Library>().add(std::make_shared<Library>(driver_side, *this));
  add(shared_from_this());
  return *library_;
}

std::shared_ptr<const PreparedImage> Code::any_prepared() {
  const std::lock_guard lock(copies_mutex_);
  return prepared_.empty() ? nullptr : prepared_.begin()->second;
}

std::shared_ptr<Code::Copy> Code::copy_in(Context& context) {
  const std::lock_guard lock(copies_mutex_);
  if (const auto known = copies_.find(&context); known != copies_.end()) return known->second;
  const driver::RelaxedCapture relaxed;
  const driver::ScopedContext scope(context.driver_handle());
  const unsigned architecture = driver::architecture_of(context.device());
  std::shared_ptr<const PreparedImage>& prepared = prepared_[architecture];
  JitOptions jit = image.options();
  if (!prepared) prepared = std::make_shared<const PreparedImage>(image, architecture, jit);
  return copies_.emplace(&context, std::make_shared<Copy>(*this, prepared, context)).first->second;
}

std::vector<std::shared_ptr<Code::Copy>> Code::copies() {
  const std::lock_guard lock(copies_mutex_);
  std::vector<std::shared_ptr<Copy>> found;
  for (const auto& [context, copy] : copies_) found.push_back(copy);
  return found;
}

bool Code::has_copy_in(Context& context) {
  return !runs_in(&context) && copy_in(context)->placement.prepared().has_state();
}

std::vector<Context*> Code::contexts_with_copies() {
  std::vector<Context*> found;
  for (const auto& copy : copies()) {
    if (copy->is_built()) found.push_back(&copy->placement.context());
  }
  return found;
}

void Code::unload_copies() {
  for (const auto& copy : copies()) copy->unload();
}

std::vector<CUlibrary> Code::built_libraries() {
  std::vector<CUlibrary> found;
  if (library_ != nullptr && library_->is_built()) found.push_back(library_->driver_handle());
  for (const auto& copy : copies()) {
    if (copy->is_built()) found.push_back(copy->driver_handle());
  }
  return found;
}

CUlibrary Code::driver_library(Context& context) {
  return has_copy_in(context) ? copy_in(context)->driver_handle() : library_->driver_handle();
}

const Placement* Code::placement_in(Context& context) {
  if (!is_placed_) return nullptr;
  if (library_ == nullptr) return modules_.front()->driver_handle(), first_.get();
  driver_library(context);
  return runs_in(&context) ? first_.get() : &copy_in(context)->placement;
}

std::optional<Range> Code::find_variable(Context& context, const char* name) {
  const Placement* placement = placement_in(context);
  if (const std::optional<Range> placed = placement != nullptr ? placement->find(name) : std::nullopt)
    return placed;
  return library_ != nullptr ? find_in_driver(driver_library(context), name)
                             : find_in_driver(driver_module(context), name);
}

std::vector<const Placement*> Code::all_placements() {
  std::vector<const Placement*> placements;
  for (const auto& code : all()) {
    if (code->first_context_ != nullptr) placements.push_back(code->first_.get());
    for (const auto& copy : code->copies()) placements.push_back(&copy->placement);
  }
  return placements;
}

void Code::restore_all() {
  for (const auto& code : all()) code->restore();
}

void Code::restore() {
  // What was loaded ahead is built, but not settled.
  const auto settle = [](auto& loaded, Placement& placement) {
    if (loaded.is_built() || placement.needs_settling_at_once()) placement.settle(loaded.driver_handle());
  };
  try {
    if (first_context_ != nullptr && library_ != nullptr) settle(*library_, *first_);
  } catch (const driver::Failure&) {
    if (first_->needs_settling_at_once()) throw;
    library_->unload();  // Its first use loads it again, and can make room.
  }
  if (first_context_ != nullptr && library_ == nullptr) settle(*modules_.front(), *first_);
  for (const auto& copy : copies()) settle(*copy, copy->placement);
}

void Code::remove() {
  while_loaded([&] { is_loaded_ = false; }, "unloading a module");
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
  if (belongs_to(context)) return remove();
  if (first_context_ == &context) {
    first_context_ = nullptr;
    first_->release();
  }
  std::unique_lock no_new_copies(copies_mutex_);
  const auto copy = copies_.extract(&context);
  no_new_copies.unlock();
  if (copy) copy.mapped()->unload();
  const std::lock_guard lock(mutex_);
  std::erase_if(modules_, [&](const Module* each) {
    return &each->context() == &context && registry<Module>().remove(*each);
  });
}

Module& Code::module_in(Context& context, CUmodule driver_side) {
  const std::lock_guard lock(mutex_);
  for (Module* each : modules_) {
    if (&each->context() == &context) return *each;
  }
  return *modules_.emplace_back(
      &registry<Module>().add(std::make_shared<Module>(driver_side, *this, context)));
}

CUmodule Code::driver_module(Context& context) {
  if (library_ == nullptr) return modules_.front()->driver_handle();
  CUmodule module = nullptr;
  DRIVER(cuLibraryGetModule).or_throw(&module, driver_library(context));
  return module;
}

void Code::move_to(CUlibrary library, CUmodule module) {
  if (library_ != nullptr) return library_->set_driver_handle(library);
  modules_.front()->set_driver_handle(module);
}

bool Code::while_loaded(FunctionRef<void()> read, const char* work) {
  std::unique_lock lock(image_mutex_, std::try_to_lock);
  if (!lock) {
    // The spare holds it while the driver loads the image.
    const LoaderWatch watch = report::end_on_deadlock(work);
    lock.lock();
  }
  if (!is_loaded_) return false;
  read();
  return true;
}

}  // namespace unstick::objects
