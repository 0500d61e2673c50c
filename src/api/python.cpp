// What python/ needs besides the C interface. No header declares these. A module may be used with the library
// of a later release, so each keeps its meaning.

#include "api/deadline.hpp"
#include "api/event_view.hpp"
#include "api/protection.hpp"
#include "api/waits.hpp"
#include "driver/python_calls.hpp"
#include "driver/pytorch_changes.hpp"
#include "driver/pytorch_lists.hpp"
#include "driver/pytorch_storages.hpp"
#include "intercept/work.hpp"
#include "lost_work/collectives.hpp"
#include "lost_work/in_place.hpp"
#include "lost_work/updates.hpp"
#include "objects/memory/marker_words.hpp"
#include "recovery/lost_tensors.hpp"
#include "recovery/runtime.hpp"
#include "report/render.hpp"

namespace unstick::api {

namespace blocks = lost_work::blocks;
namespace tasks = lost_work::tasks;

/// Waits for the streams that this thread has used, even after one has failed.
UNSTICK_EXPORT unstick_status unstick_python_wait_for_own() {
  return at_boundary([] {
    const lost_work::Queuer& self = lost_work::Queuer::self();
    CUresult first_error = CUDA_SUCCESS;
    for (objects::Context* context : objects::Context::all_active()) {
      for (const auto& each : self.streams()) {
        if (&each->progress != &context->progress ||
            !(objects::is_unfinished(*each) || self.marks.is_involved))
          continue;
        const CUresult result = wait_for(*each, *context);
        if (first_error == CUDA_SUCCESS) first_error = result;
      }
    }
    if (lost_work::task_errors::take() && first_error == CUDA_SUCCESS)
      first_error = static_cast<CUresult>(lost_work::tracker().give_again(lost_work::Queuer::self().marks));
    check(first_error, "the work failed");
    // Other threads' waits may have left nothing to wait for.
    if (!blocks::are_followed()) return;
    as_driver_call([] {
      blocks::record_good_wait();
      lost_work::in_place::record_progress();
    });
  });
}

/// Waits for every context, unless that would end a capture. Doesn't start CUDA.
UNSTICK_EXPORT unstick_status unstick_python_wait_for_all() {
  return at_boundary([] {
    if (why_unprotected() != nullptr || objects::captures::any_open()) return;
    CUresult first_error = CUDA_SUCCESS;
    for (objects::Context* context : objects::Context::all_active()) {
      const CUresult result = wait_for(*context);
      if (first_error == CUDA_SUCCESS) first_error = result;
    }
    check(first_error, "the work failed");
  });
}

/// How many of this thread's calls have failed for lost work.
UNSTICK_EXPORT uint64_t unstick_python_errors_given() { return lost_work::Queuer::self().marks.errors_given; }

UNSTICK_EXPORT uint64_t unstick_python_errors_of_all() { return lost_work::tracker().errors_given(); }

UNSTICK_EXPORT int unstick_python_is_fault_unseen() { return lost_work::tracker().is_fault_unseen() ? 1 : 0; }

/// The number of the latest fault or deadline, or 0.
UNSTICK_EXPORT uint64_t unstick_python_last_loss() {
  const report::journal::Entry latest = report::journal::latest_fault_or_deadline();
  return latest ? latest->number : 0;
}

/// The next fault or deadline after that event, or null. Valid until this thread calls this again.
UNSTICK_EXPORT const unstick_event* unstick_python_loss_after(uint64_t number, int* is_collateral) {
  struct LossView : EventView {};
  const report::journal::Entry loss = report::journal::loss_after(number);
  const auto is_others = [](tasks::Task each) { return each != tasks::anyone && each != tasks::current(); };
  *is_collateral = loss && std::any_of(loss->tasks.begin(), loss->tasks.end(), is_others) ? 1 : 0;
  PerThread<LossView>::get().show(loss);
  return PerThread<LossView>::get().get();
}

/// A few words on the fault or deadline that has this number. Valid until this thread calls this again.
UNSTICK_EXPORT const char* unstick_python_describe_loss(uint64_t number) {
  struct Clause : std::string {};
  std::string& text = PerThread<Clause>::get();
  const report::journal::Entry loss = report::journal::loss_after(number - 1);
  at_boundary([&] { text = loss ? report::to_clause(*loss) : "a fault"; });
  return text.c_str();
}

/// From now on, launches are known by their task.
UNSTICK_EXPORT void unstick_python_follow_tasks() { tasks::follow(); }

/// Gives a deadline to the launches of the caller's task, and sets `task` to what ends it.
UNSTICK_EXPORT unstick_status unstick_python_begin_deadline(double seconds, uint64_t* task) {
  return at_boundary([&] {
    const deadline::limits::Length length = checked_length(seconds, "the deadline");
    require_protection();
    arm_deadline();
    deadline::limits::begin_for(tasks::current(), length);
    *task = tasks::current();
  });
}

UNSTICK_EXPORT void unstick_python_end_deadline(uint64_t task) { deadline::limits::end_for(task); }

UNSTICK_EXPORT void unstick_python_set_interrupted(int is_pending) {
  recovery::runtime().interrupts.set_pending(is_pending != 0);
}

/// `current` is the address of the caller's context. Until this has succeeded, a task is a thread.
UNSTICK_EXPORT int unstick_python_find_context(uint64_t current) {
  return driver::python_frames::find_context(current) ? 1 : 0;
}

/// For a task that has ended.
UNSTICK_EXPORT void unstick_python_forget_task(uint64_t task) { lost_work::task_errors::forget(task); }

UNSTICK_EXPORT void* unstick_python_select(void* list, void* const* types, size_t count) {
  return driver::python_calls::select_by_type(list, {types, count});
}

UNSTICK_EXPORT void* unstick_python_take_kept_code() { return driver::python_calls::take_kept_code(); }

UNSTICK_EXPORT int unstick_python_has_had_report() {
  return recovery::lost_tensors::has_had_report() ? 1 : 0;
}

UNSTICK_EXPORT int unstick_python_verdict(uint64_t address) {
  return static_cast<int>(blocks::take_verdict(address));
}

/// Calls `poison` for each lost storage that no search has found, and returns whether there was any. It must
/// run none of Python's code.
UNSTICK_EXPORT int unstick_python_poison_unfound(void (*poison)(uint64_t storage, void* message),
                                                 void* message) {
  int is_any = 0;
  blocks::take_unfound([&](uint64_t storage, uint64_t start) {
    if (!driver::pytorch::has_memory(storage, start)) return;
    poison(storage, message);
    is_any = 1;
  });
  return is_any;
}

/// Makes the last fault's error sticky.
UNSTICK_EXPORT void unstick_python_give_up(const char* why) {
  at_boundary(
      [&] { recovery::runtime().give_up(static_cast<CUresult>(lost_work::tracker().last_error()), why); });
}

UNSTICK_EXPORT int unstick_python_judge_refusals() {
  return recovery::lost_tensors::judge_refusals() ? 1 : 0;
}

UNSTICK_EXPORT unstick_status unstick_python_watch_changes() {
  using driver::pytorch::Changer;
  return at_boundary([] {
    driver::pytorch::watch_changes([](std::span<const uint64_t> starts, Changer changer) {
      if (changer != Changer::next_operation || lost_work::updates::is_self_test())
        lost_work::updates::record_changes(starts, changer != Changer::latest_work);
      lost_work::in_place::record_changes(starts, changer);
      recovery::lost_tensors::watch_try_blocks();
    });
    driver::pytorch::watch_lists();
    driver::pytorch::watch_refusals([] {
      if (const auto failure = recovery::lost_tensors::before_refusal())
        unstick_python_give_up(failure->c_str());
    });
  });
}

struct StackView {
  explicit StackView(const lost_work::in_place::Stack& stack) : levels(stack.data()), depth(stack.size()) {}

  const driver::python_frames::Level* levels;
  size_t depth;
};

/// `visit` is given the fields of each `in_place::Loss`.
UNSTICK_EXPORT unstick_status unstick_python_take_lost_changes(
    void (*visit)(uint64_t start, uint64_t time, bool is_new, bool is_in_round, const char* kernel,
                  unsigned parameter, const StackView* four_stacks)) {
  return at_boundary([&] {
    for (const lost_work::in_place::Loss& each : lost_work::in_place::take_losses()) {
      const std::array stacks{StackView(each.written), StackView(each.stack), StackView(each.error),
                              StackView(each.entered)};
      visit(each.start, each.time, each.is_new, each.is_in_round,
            each.kernel != nullptr ? each.kernel->c_str() : "", each.parameter, stacks.data());
    }
  });
}

UNSTICK_EXPORT uint64_t unstick_python_tick() { return objects::tick(); }

UNSTICK_EXPORT void unstick_python_add_first_line(uint64_t code, int line) {
  at_boundary([&] { lost_work::try_blocks::add_first_line(code, line); });
}

/// That code has been freed.
UNSTICK_EXPORT void unstick_python_forget_code(uint64_t code) {
  if (blocks::are_followed()) lost_work::try_blocks::forget_code(code);
}

/// Returns whether to report that line again. A forked child has no use for any.
UNSTICK_EXPORT int unstick_python_record_line(uint64_t /*code*/, int line) {
  if (!blocks::are_followed() || !lost_work::try_blocks::record_line(line)) return 0;
  lost_work::in_place::record_entry();
  return 1;
}

UNSTICK_EXPORT int unstick_python_has_lost_changes() { return lost_work::in_place::has_news() ? 1 : 0; }

UNSTICK_EXPORT int unstick_python_take_foreign_loss() { return blocks::take_foreign_loss() ? 1 : 0; }

UNSTICK_EXPORT void unstick_python_forget_lost_changes(uint64_t start, uint64_t size) {
  lost_work::in_place::forget_losses({start, size});
}

UNSTICK_EXPORT void unstick_python_forget_captured(uint64_t since) {
  lost_work::in_place::forget_captured(since);
}

UNSTICK_EXPORT void unstick_python_begin_pass() {
  at_boundary([] {
    lost_work::updates::begin_pass();
    lost_work::in_place::begin_pass();
    recovery::lost_tensors::watch_try_blocks(/*is_called_by_hooks=*/true);
  });
}

UNSTICK_EXPORT int unstick_python_end_pass() {
  lost_work::updates::end_pass();
  return lost_work::in_place::end_pass() ? 1 : 0;
}

/// For an error that another thread has had on the caller's behalf.
UNSTICK_EXPORT void unstick_python_record_error() { lost_work::in_place::record_error(); }

UNSTICK_EXPORT void unstick_python_begin_round(uint64_t round) { lost_work::updates::begin_round(round); }

UNSTICK_EXPORT unstick_status unstick_python_take_changes(uint64_t start,
                                                          void (*visit)(const char* kernel,
                                                                        unsigned parameter,
                                                                        const lost_work::updates::Change*)) {
  return at_boundary([&] {
    lost_work::updates::take_changes(start,
                                     [&](const std::string* kernel, unsigned parameter, const auto& change) {
                                       visit(kernel != nullptr ? kernel->c_str() : "", parameter, &change);
                                     });
  });
}

/// If a fault takes any of the work that is on `stream` now, the next search has a verdict for `key`.
UNSTICK_EXPORT void unstick_python_checkpoint(uint64_t key, CUstream stream) {
  as_driver_call([&] {
    objects::Stream* known = objects::find_stream({stream}, false);
    if (known == nullptr || intercept::is_capturing(*known)) return;
    blocks::expect({key, 1}, intercept::place_of_latest_work(*known), blocks::Verdict::lost_unless_modified);
    diagnose::write_sparse_mark(*known);
  });
}

/// A word of pinned memory for a graph of the current context to write, or 0. Nothing tells when the last
/// such graph has gone, so the word is never used again.
UNSTICK_EXPORT uint64_t unstick_python_new_word() {
  uint64_t address = 0;
  as_driver_call([&] {
    objects::Context* context = objects::Thread::self().active_context();
    if (context == nullptr) return;
    const auto* kept = new objects::marker_words::Word(objects::marker_words::take(*context));
    **kept = 0;
    address = address_of(kept->get());
  });
  return address;
}

UNSTICK_EXPORT void unstick_python_set_rank(int rank) { report::set_rank(rank); }

/// For the time of an attempt that has a group.
UNSTICK_EXPORT void unstick_python_set_agreeing(int is_so) {
  lost_work::collectives::will_be_repaired = is_so != 0;
}

UNSTICK_EXPORT int unstick_python_is_agreeing() { return lost_work::collectives::will_be_repaired ? 1 : 0; }

UNSTICK_EXPORT int unstick_python_has_lost_collective() {
  return lost_work::collectives::is_any_broken() ? 1 : 0;
}

UNSTICK_EXPORT int unstick_python_is_launching_collective() {
  return lost_work::collectives::launching != 0 ? 1 : 0;
}

}  // namespace unstick::api
