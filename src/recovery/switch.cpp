#include "recovery/switch.hpp"

#include <fmt/core.h>

#include <future>
#include <thread>

#include "deadline/kernel_killer.hpp"
#include "driver/instance_lifetime.hpp"
#include "driver/reservation.hpp"
#include "objects/code/constants.hpp"
#include "objects/code/textures.hpp"
#include "objects/core/captures.hpp"
#include "objects/core/event_times.hpp"
#include "objects/core/storage.hpp"
#include "objects/core/uncarried.hpp"
#include "objects/graphs/executable.hpp"
#include "objects/memory/host_memory.hpp"
#include "objects/memory/pool.hpp"
#include "objects/memory/shown_arrays.hpp"
#include "recovery/host_work.hpp"
#include "support/background.hpp"

namespace unstick::recovery {
namespace {

/// A kernel killer's fault wakes the threads that wait for a hung kernel, but doesn't end that kernel.
bool is_hung() { return deadline::kernel_killer::has_fired(driver::generation()); }

bool has_graph_with_host_nodes() {
  const auto graphs = objects::registry<objects::Executable>().all();
  return std::any_of(graphs.begin(), graphs.end(),
                     [](const auto& each) { return each->traits.has_host_nodes; });
}

/// A later switch would not find the same reason, so it must decline until the contexts end.
[[noreturn]] void strand(const std::string& reason, bool has_old_work_ended) {
  for (const objects::Context* context : objects::Context::all_active())
    objects::uncarried::mark_ended(*context);
  throw Stranded(CUDA_ERROR_UNKNOWN, reason, has_old_work_ended);
}

class Switch {
 public:
  Switch(BackgroundWorker& worker, CUresult error, const Checks& checks)
      : worker_(worker), error_(error), checks_(checks) {}
  Switch(const Switch&) = delete;
  Switch& operator=(const Switch&) = delete;
  ~Switch() { worker_.resume(); }

  /// The phases that the program can't see. A failure here leaves the program as plain CUDA would.
  void prepare() {
    // Exports each piece of memory as a descriptor, which is all that the next instance takes from this one.
    objects::Physical::secure_all();
    // Contexts come before memory, since a GPU that has no room for them changes the rest of the plan.
    make_contexts();
    try {
      // The program's memory may hold the address of a constant or a function, which is about to move. Only
      // the next instance can read that memory, so it maps all of the memory first, and then searches.
      next_->memory().add_all();
      search_memory_early();
      // A hung kernel is not kept running for this.
      if (has_searched_) next_->load_libraries();
    } catch (...) {
      retire_later(next_->abandon());
      throw;
    }
  }

  /// The phases from which there is no way back.
  void commit() {
    // The objects give up their driver handles while the instance that made those is still current.
    leave_current_instance();
    // No kernel of the old instance may write to memory once the program can use that memory again.
    const bool has_ended = end_old_work();
    // From here on, `DRIVER` calls go to the next instance, and objects are rebuilt in it on first use.
    next_->hand_over();
    if (!has_ended)
      strand(fmt::format("the old work could not be ended within {} s; a host function may be blocked",
                         patience_after_fault.count()),
             false);
    // A hung kernel may have stored an address until it was ended.
    if (!has_searched_) search_memory_late();
    // Last, because a search that finds such an address declines recovery.
    restore_objects();
  }

 private:
  bool is_drill() const { return error_ == CUDA_SUCCESS; }

  /// The background worker gets it once this switch, and any thread that is ending it, have let go.
  void retire_later(RetiredInstance old) {
    retired_.reset(new RetiredInstance(std::move(old)), [&worker = worker_](RetiredInstance* each) {
      worker.retire(std::move(*std::unique_ptr<RetiredInstance>(each)));
    });
  }

  /// Contexts that can't be made yet are made on first use, once the old ones are gone.
  void make_contexts() {
    next_ = worker_.take_successor();
    for (bool may_retry = true;; may_retry = false) {
      try {
        // A hung kernel would slow the making of contexts, so they are left until that kernel has been ended.
        if (is_hung() && !next_->has_started()) return next_->start();
        return next_->make_contexts();
      } catch (const driver::Failure&) {
        if (may_retry && worker_.release_memory()) continue;
        // A GPU that is full, or in exclusive mode, has room only once the current contexts are gone.
        lacks_room_ = !is_drill() && next_->has_started();
        if (lacks_room_) return;
        worker_.retire(next_->abandon());
        throw;
      }
    }
  }

  void search_memory(const Reader& reader) const {
    checks_.of_memory(reader);
    checks_.of_stored_addresses(stored_addresses(stale_, reader));
  }

  void search_memory_early() {
    stale_ = stale_addresses();
    const std::optional<Reader> reader = is_hung() ? std::nullopt : next_->reader();
    if (reader) search_memory(*reader);
    has_searched_ = reader.has_value();
  }

  /// Collects what must live until the old instance has been retired, and forgets its unfinished work.
  void leave_current_instance() {
    RetiredInstance old{.instance = &driver::current(),
                        .killers = deadline::kernel_killer::evict(),
                        .mappings = objects::mappings::evict(),
                        .memory = objects::Physical::evict_all(),
                        .reservations = driver::reservation::all(),
                        .kept_addresses = objects::constants::held_addresses()};
    had_host_work_ = host_work::abandon(error_) || has_graph_with_host_nodes();
    for (objects::Context* context : objects::Context::all_active()) {
      if (context->is_built()) old.contexts.emplace_back(context, context->driver_handle());
    }
    constexpr objects::Context* every_context = nullptr;
    objects::Pool::forget_work(every_context);
    objects::event_times::evict();
    objects::captures::invalidate_all();
    objects::GraphPart::forget_instance();
    objects::graph_memory::forget_work(every_context);
    old.shown_arrays = objects::shown_arrays::evict();
    old.images.push_back(objects::LaunchHold::evict());
    for (const auto& code : objects::Code::all()) {
      if (driver::stays_loaded(*old.instance) && code->library() != nullptr) {
        for (CUlibrary each : code->built_libraries()) old.libraries.push_back(each);
        old.images.push_back(code);
      }
      for (objects::Kernel* kernel : objects::KernelTable::of(*code).all())
        kernel->in_graphs_since = objects::Kernel::in_no_graph;
    }
    objects::uncarried::give_up_resettable();
    retire_later(std::move(old));
  }

  /// False if that takes too long. Whatever need not be ended here is left to the background worker.
  bool end_old_work() {
    // A fault is known to stop the kernels of its own context, but not those of every other.
    const bool has_others = !is_drill() && objects::Context::all_active().size() > 1;
    if (had_host_work_ && (is_hung() || has_others))
      std::this_thread::sleep_for(driver::time_to_drop_host_work);
    const bool must_end_all = lacks_room_ || has_others;
    if (!is_hung() && !must_end_all) return true;

    // A context's end waits for the program's host code, which may need a lock that a caller of ours holds.
    const auto ending = std::make_shared<std::packaged_task<void()>>(
        [old = retired_, must_stop = is_hung(), must_end_all]() mutable {
          const auto held = std::move(old);
          if (must_stop) held->stop_work();
          if (must_end_all) held->end_contexts();
        });
    std::future<void> ended = ending->get_future();
    if (!start_in_background([ending] { (*ending)(); })) (*ending)();
    if (ended.wait_for(patience_after_fault) != std::future_status::ready) return false;
    ended.get();
    return true;
  }

  void search_memory_late() {
    Reader reader{driver::current(), {}};
    for (objects::Context* context : objects::Context::all_active())
      reader.contexts.emplace(context->device(), context->driver_handle());
    try {
      search_memory(reader);
    } catch (const std::exception& declined) {
      strand(declined.what(), true);
    }
  }

  /// What a kernel may use without any call naming it, so that it can't be rebuilt on first use.
  static void restore_objects() {
    const std::vector<objects::Context*> contexts = objects::Context::all_active();
    for (objects::Context* context : contexts) context->driver_handle();  // Rebuilds the context.
    objects::storage::restore();
    for (objects::Context* context : contexts) {
      const driver::ScopedContext scope(context->driver_handle());
      for (objects::Context* peer : context->peers())
        DRIVER(cuCtxEnablePeerAccess).or_throw(peer->driver_handle(), 0);
    }
    objects::host_memory::restore();
    objects::Code::restore_all();
    objects::constants::restore();
    objects::textures::restore();
  }

  BackgroundWorker& worker_;
  const CUresult error_;
  const Checks& checks_;
  std::unique_ptr<Successor> next_;
  std::shared_ptr<RetiredInstance> retired_;
  std::vector<objects::StaleAddress> stale_;
  bool lacks_room_ = false;
  bool has_searched_ = false;
  bool had_host_work_ = false;
};

}  // namespace

void switch_instance(BackgroundWorker& worker, CUresult error, const Checks& checks) {
  Switch phases(worker, error, checks);
  phases.prepare();
  try {
    phases.commit();
  } catch (const Stranded&) {
    throw;
  } catch (const std::exception& failure) {
    const auto* of_driver = dynamic_cast<const driver::Failure*>(&failure);
    throw Stranded(of_driver != nullptr ? of_driver->code() : CUDA_ERROR_UNKNOWN,
                   std::string("the switch failed halfway: ") + failure.what());
  }
}

void read_without_switch(BackgroundWorker& worker, FunctionRef<void(const Reader&)> read) {
  std::unique_ptr<Successor> next;
  try {
    objects::Physical::secure_all();
    next = worker.take_successor();
    next->make_contexts();
    next->memory().add_all();
    if (const std::optional<Reader> reader = next->reader()) read(*reader);
  } catch (const std::exception&) {
    // The reason for declining is the one to report.
  }
  worker.resume();
  if (next) worker.retire(next->abandon());
}

}  // namespace unstick::recovery
