#include "recovery/successor.hpp"

#include "support/in_parallel.hpp"

namespace unstick::recovery {

bool has_plenty_of_room(CUcontext context, const driver::Instance& instance) try {
  const driver::ScopedContext scope(context, instance);
  size_t free = 0;
  size_t total = 0;
  DRIVER(cuMemGetInfo_v2).in(instance).or_throw(&free, &total);
  return free >= total / 8;
} catch (const driver::Failure&) {
  return false;
}

void Successor::start() {
  if (!has_started_) driver::start(instance_);
  has_started_ = true;
  objects::Context::apply_primary_flags(instance_);
}

void Successor::make_contexts() {
  start();
  for (objects::Context* context : objects::Context::all_active()) {
    if (contexts_.contains(context)) continue;
    const uint64_t lifetime = context->lifetime();
    contexts_.emplace(context, MadeContext{context->make_in(instance_), lifetime});
  }
}

void Successor::update_contexts() {
  for (const auto& [context, made] : contexts_) {
    const driver::ScopedContext scope(made.driver_side, instance_);
    context->settings.replay(instance_);
  }
}

std::optional<Reader> Successor::reader() const {
  Reader reader{instance_, {}};
  for (const auto& [context, made] : contexts_) reader.contexts.emplace(context->device(), made.driver_side);
  return reader.contexts.size() == objects::Context::devices_in_use().size() ? std::optional(reader)
                                                                             : std::nullopt;
}

bool Successor::is_stale() const {
  return std::any_of(contexts_.begin(), contexts_.end(), [](const auto& each) {
    return !each.first->is_active() || each.first->lifetime() != each.second.lifetime;
  });
}

bool Successor::can_take_over() try {
  if (is_stale()) return false;
  for (const auto& [context, made] : contexts_) {
    const driver::ScopedContext scope(made.driver_side, instance_);
    if (driver::probe(instance_) != CUDA_SUCCESS) return false;
  }
  update_contexts();
  if (has_started_) memory_.add_reservations();
  return true;
} catch (const driver::Failure&) {
  return false;
}

bool Successor::leaves_room() const {
  return std::all_of(contexts_.begin(), contexts_.end(), [&](const auto& each) {
    return has_plenty_of_room(each.second.driver_side, instance_);
  });
}

bool Successor::was_run(objects::Code& code, const objects::Kernel& kernel, const objects::Context& context) {
  if (!kernel.was_launched(context.device())) return false;
  if (code.home() != nullptr) return code.home() == &context;
  const std::vector<objects::Context*> copied = code.contexts_with_copies();
  return std::find(copied.begin(), copied.end(), &context) == copied.end();
}

void Successor::load_libraries() {
  // The driver does part of each load under one lock, so eight threads are only about three times as fast.
  constexpr size_t threads = 8;
  constexpr std::chrono::milliseconds longest{100};
  std::vector<std::pair<const objects::Code*, CUlibrary*>> missing;
  for (const auto& code : objects::Code::all()) {
    if (code->library() == nullptr || code_.contains(code) || !code->has_cubin()) continue;
    const std::vector<objects::Kernel*> kernels = objects::KernelTable::of(*code).all();
    const auto has_run_in = [&](const auto& made) {
      return std::any_of(kernels.begin(), kernels.end(),
                         [&](const objects::Kernel* each) { return was_run(*code, *each, *made.first); });
    };
    if (std::any_of(contexts_.begin(), contexts_.end(), has_run_in))
      missing.emplace_back(code.get(), &code_[code].library);
  }
  // A library that has variables takes memory of the GPU at the handover, while the old context still has
  // its.
  if (missing.size() < 2 || !leaves_room()) return;
  const auto until = std::chrono::steady_clock::now() + longest;
  in_parallel(missing.size(), threads, [&](size_t index) {
    if (std::chrono::steady_clock::now() >= until) return;
    try {
      *missing[index].second = missing[index].first->load_ahead<CUlibrary>(instance_);
    } catch (const std::exception&) {
      // Its first use will try again, and is the one to say if it can't be loaded.
    }
  });
}

bool Successor::load_more() {
  unload_gone_code();
  for (const auto& code : objects::Code::all()) {
    bool has_loaded = false;
    for (const objects::Kernel* kernel : objects::KernelTable::of(*code).all()) {
      for (const auto& each : contexts_) {
        const objects::Context* context = each.first;
        if (!was_run(*code, *kernel, *context) || !code_[code].kernels.emplace(kernel, context).second)
          continue;
        code->while_loaded([&] { load(*code, code_[code], *kernel, each.second.driver_side); });
        has_loaded = true;
      }
    }
    if (has_loaded) return true;
  }
  return false;
}

void Successor::load(objects::Code& code, LoadedCode& loaded, const objects::Kernel& kernel,
                     CUcontext context) {
  const driver::ScopedContext scope(context, instance_);
  CUfunction function = nullptr;
  if (code.home() != nullptr) {
    if (loaded.module == nullptr) loaded.module = code.load_ahead<CUmodule>(instance_);
    DRIVER(cuModuleGetFunction).in(instance_).or_throw(&function, loaded.module, kernel.name().c_str());
  } else {
    CUkernel found = nullptr;
    if (loaded.library == nullptr) loaded.library = code.load_ahead<CUlibrary>(instance_);
    DRIVER(cuLibraryGetKernel).in(instance_).or_throw(&found, loaded.library, kernel.name().c_str());
    DRIVER(cuKernelGetFunction).in(instance_).or_throw(&function, found);
  }
}

void Successor::unload_gone_code() {
  std::erase_if(code_, [&](const auto& each) {
    const auto& [code, loaded] = each;
    if (code->while_loaded([] {})) return false;
    if (loaded.library != nullptr) DRIVER(cuLibraryUnload).in(instance_)(loaded.library);
    if (loaded.module != nullptr) {
      const driver::ScopedContext scope(contexts_.at(code->home()).driver_side, instance_);
      DRIVER(cuModuleUnload).in(instance_)(loaded.module);
    }
    return true;
  });
}

void Successor::hand_over() {
  driver::make_current(instance_);
  for (objects::Context* context : objects::Context::all_primary()) context->move_to(nullptr);
  for (objects::Context* context : objects::Context::all_active()) {
    const auto made = contexts_.find(context);
    context->move_to(made != contexts_.end() ? made->second.driver_side : nullptr);
  }
  unload_gone_code();
  for (const auto& [code, loaded] : code_) {
    if (loaded.library != nullptr || loaded.module != nullptr) code->move_to(loaded.library, loaded.module);
  }
}

RetiredInstance Successor::abandon() {
  RetiredInstance retired{
      .instance = &instance_, .mappings = memory_.ranges(), .reservations = memory_.reservations()};
  for (const auto& [context, made] : contexts_) retired.contexts.emplace_back(context, made.driver_side);
  for (const auto& [code, loaded] : code_) retired.images.push_back(code);
  return retired;
}

}  // namespace unstick::recovery
