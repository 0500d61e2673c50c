#include "recovery/lost_tensors.hpp"

#include <fmt/format.h>

#include <python_hooks.hpp>

#include "diagnose/audience.hpp"
#include "driver/call_gate.hpp"
#include "driver/loaded_code.hpp"
#include "driver/python_calls.hpp"
#include "driver/python_frames.hpp"
#include "driver/pytorch.hpp"
#include "driver/pytorch_storages.hpp"
#include "lost_work/blocks.hpp"
#include "lost_work/in_place.hpp"
#include "lost_work/task_errors.hpp"
#include "report/deadlock.hpp"
#include "report/journal.hpp"
#include "report/render.hpp"

namespace unstick::recovery::lost_tensors {
namespace {

namespace blocks = lost_work::blocks;
namespace python = driver::python_calls;

// Another thread may be keeping the interpreter busy. A watch can be done without, but if any other hook is
// given up on, so is recovery.
constexpr std::chrono::seconds patience_for_watch{2};
constexpr std::chrono::seconds patience{30};

struct HookState {
  Mutex<LockKind::tensor_search> searching;
  objects::Tick searched_fault = 0;  // These two are under that lock.
  uint64_t searched_verdicts = 0;
  std::atomic<bool> has_had_report = false;
  std::atomic<bool> is_watch_put_off = false;
  std::atomic<bool> has_heard_refusal = false;
  std::atomic<bool> are_refusals_judged = false;

  Mutex<LockKind::pytorch_failure> mutex;
  std::string failure;
};

thread_local bool is_searching = false;
thread_local objects::Tick own_searched_fault = 0;

/// The first one stands.
void record_failure(std::string why) {
  auto& state = immortal<HookState>();
  const std::lock_guard lock(state.mutex);
  if (state.failure.empty()) state.failure = std::move(why);
}

std::string failure_so_far() {
  auto& state = immortal<HookState>();
  const std::lock_guard lock(state.mutex);
  return state.failure;
}

void hear_report(uint64_t start, int64_t size) {
  if (!immortal<HookState>().has_had_report) immortal<HookState>().has_had_report = true;
  if (size > 0) return blocks::record_allocation({start, static_cast<size_t>(size)});
  if (blocks::are_followed()) blocks::record_free(start);  // A forked child may free, but can't allocate.
}

/// False for a program in C++.
bool begin_to_follow() {
  if (!driver::pytorch::is_used_from_python()) return false;
  const LoaderWatch watch = report::end_on_deadlock("PyTorch's first allocation");
  try {
    if (!python::is_running()) throw std::runtime_error("its interpreter can't be reached");
    driver::pytorch::watch_allocator(hear_report);
    driver::pytorch::watch_storages(blocks::begin_storage, blocks::record_storage);
  } catch (const std::runtime_error& failure) {
    record_failure(failure.what());
    return false;
  }
  blocks::follow();
  detail::is_install_due = true;
  return true;
}

bool may_run_hooks() {
  return python::is_running() && !is_searching && !python::is_evaluating() &&
         !diagnose::is_called_by_allocator();
}

/// Why this call can't wait for the hooks, or nothing.
std::string obstacle_to_install() {
  if (driver::is_called_by_loader()) return "a library's constructor";
  const std::string extension = python::extension_with_lock();
  return extension.empty() ? "" : extension + ", which keeps Python's lock from other threads,";
}

/// The hooks must run after an error, even under an extension that may deadlock for it.
void without_lock_at_any_cost(FunctionRef<void()> body) {
  const std::string extension = python::extension_with_lock();
  std::optional<std::promise<void>> watch;
  python::without_lock([&] {
    body();
    if (!extension.empty()) watch = report::end_on_deadlock_in(extension);
  });
}

/// Returns why the hooks failed, or nothing.
std::string run_hook(std::string call) { return python::evaluate(python_hooks, std::move(call), patience); }

bool may_watch() { return python::is_running() && !python::is_evaluating() && failure_so_far().empty(); }

void watch_stack(bool is_put_off) {
  immortal<HookState>().is_watch_put_off = is_put_off;
  try {
    if (is_put_off) return python::keep_code_of_stack();
    python::without_lock([] {
      python::evaluate(python_hooks, fmt::format("watch_try_blocks({})", pthread_self()), patience_for_watch);
    });
  } catch (const std::runtime_error&) {
    // A block that is not watched is taken to have run again.
  }
}

std::string search_once(bool is_first) {
  const report::journal::Entry loss = report::journal::latest_fault_or_deadline();
  const std::string cause = loss ? report::to_clause(*loss) : "a fault";
  const uint64_t verdicts = blocks::verdicts_so_far();
  // A block that no search has found is held by C++, or by an operation that some thread had not finished.
  const objects::Tick fault = lost_work::tracker().last_fault();
  const bool has_news = std::exchange(immortal<HookState>().searched_verdicts, verdicts) != verdicts;
  const bool is_new_thread = std::exchange(own_searched_fault, fault) != fault;
  const bool may_find =
      ((has_news || is_new_thread) && blocks::is_any_unfound()) || lost_work::in_place::has_news();
  std::string failure = run_hook(fmt::format(
      "search(bytes.fromhex('{:02x}'), {:d}, {:d}, {}, {:d}, [{}])",
      fmt::join(std::basic_string<uint8_t>(cause.begin(), cause.end()), ""), is_first, may_find,
      pthread_self(), driver::pytorch::is_gloo_thread(), fmt::join(lost_work::task_errors::all_owed(), ",")));
  blocks::forget_expected(verdicts);
  return failure;
}

std::string search_and_cut() {
  auto& state = immortal<HookState>();
  const std::lock_guard lock(state.searching);
  const objects::Tick fault = lost_work::tracker().last_fault();
  const uint64_t verdicts = blocks::verdicts_so_far();
  std::string failure = search_once(std::exchange(state.searched_fault, fault) != fault);
  if (!failure.empty()) return failure;
  driver::pytorch::clear_casts();
  lost_work::tracker().release(fault);
  // Other threads' work was dropped during the search.
  return blocks::verdicts_so_far() != verdicts ? search_once(false) : "";
}

}  // namespace

bool before_allocation() {
  const diagnose::Pytorch caller = diagnose::calling_pytorch();
  if (caller == diagnose::Pytorch::none) return false;
  static const bool is_followed = begin_to_follow();
  return is_followed && caller == diagnose::Pytorch::allocator;
}

void install() {
  if (!may_run_hooks()) return;
  if (const std::string caller = obstacle_to_install(); !caller.empty()) {
    record_failure(caller +
                   " queued work before unstick's hooks were in place (run "
                   "torch.zeros(1, device='cuda') before that)");
    detail::is_install_due = false;
    return;
  }
  python::without_lock([] {
    const std::lock_guard lock(immortal<HookState>().searching);
    if (!is_install_due()) return;
    try {
      record_failure(run_hook("install()"));
    } catch (const std::runtime_error& failure) {
      record_failure(std::string("unstick's hooks could not be loaded: ") + failure.what());
    }
    detail::is_install_due = false;
  });
}

std::optional<std::string> search(bool has_error) {
  if (!python::is_running()) lost_work::tracker().release(lost_work::tracker().last_fault());
  if (!may_run_hooks() || driver::pytorch::is_casting()) return std::nullopt;
  if (has_error) lost_work::in_place::record_error();
  std::string failure;
  without_lock_at_any_cost([&] {
    is_searching = true;
    try {
      failure = search_and_cut();
    } catch (const std::exception& thrown) {
      failure = thrown.what();
    }
    is_searching = false;
  });
  if (failure.empty()) return std::nullopt;
  record_failure(failure);
  return "PyTorch's lost tensors can't be told from the others: " + failure;
}

void watch_try_blocks(bool is_called_by_hooks) {
  if (!lost_work::in_place::is_watch_due() || driver::is_in_call()) return;
  if (may_watch()) watch_stack(!is_called_by_hooks && !python::extension_with_lock().empty());
  lost_work::in_place::record_watch();
}

void catch_up_on_watch() {
  if (!immortal<HookState>().is_watch_put_off || python::has_lock()) return;
  if (may_watch() && driver::python_frames::position() != 0 && !diagnose::is_called_by_allocator() &&
      !driver::is_called_by_loader())
    watch_stack(/*is_put_off=*/false);
}

bool has_had_report() { return immortal<HookState>().has_had_report; }

bool judge_refusals() {
  auto& state = immortal<HookState>();
  state.are_refusals_judged = true;
  return state.has_heard_refusal;
}

std::optional<std::string> before_refusal() {
  immortal<HookState>().has_heard_refusal = true;
  // The search itself tries the storages.
  if (python::is_evaluating()) return std::nullopt;
  lost_work::in_place::record_error();
  if (!immortal<HookState>().are_refusals_judged || !python::is_running()) return std::nullopt;
  std::optional<std::string> failure;
  without_lock_at_any_cost([&] {
    try {
      python::evaluate(
          python_hooks,
          fmt::format("ranks.check_refusal({}, {:d})", pthread_self(), driver::pytorch::is_gloo_thread()),
          patience);
    } catch (const std::exception& thrown) {
      failure = fmt::format("the use of a lost tensor can't be judged: {}", thrown.what());
    }
  });
  return failure;
}

std::optional<objects::RecoveryBlocker> blocker() {
  const std::string why = failure_so_far();
  if (why.empty()) return std::nullopt;
  return objects::RecoveryBlocker{.what = "track of which of PyTorch's tensors are whole, since " + why,
                                  .outlasts_reset = true};
}

}  // namespace unstick::recovery::lost_tensors
