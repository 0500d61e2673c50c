#include "state/kernel_writes.hpp"

#include "state/captures.hpp"
#include "state/variables.hpp"
#include "support/bytes.hpp"

namespace unstick::state::kernel_writes {
namespace {

struct Launched {
  std::shared_ptr<Code> code;
  Kernel* kernel;
  CUdevice device;
};

struct Lists {
  std::mutex mutex;
  std::vector<Launched> unsaved;
  std::vector<Launched> unread;
};

/// What a kernel can write, if saving that is all that it takes to carry its effects.
struct Writes {
  explicit Writes(const Launched& launched) {
    try {
      launched.code->with_facts(launched.device, [&](ptx::ModuleFacts& facts) {
        const ptx::Effects effects = facts.effects_of(launched.kernel->name());
        if (!facts.are_plain_data(effects)) return;
        names.assign(effects.written.begin(), effects.written.end());
        for (const std::string& name : names) bytes += facts.variable(name)->size;
      });
    } catch (const Malformed&) {
      names.clear();
    }
  }

  std::vector<std::string> names;
  size_t bytes = 0;
};

std::vector<Context*> contexts_of(const Launched& launched) {
  std::vector<Context*> contexts = Context::all_active();
  std::erase_if(contexts, [&](const Context* each) {
    return each->device() != launched.device ||
           (launched.code->home() != nullptr && launched.code->home() != each);
  });
  return contexts;
}

bool is_idle(Context* context) {
  const auto timelines = context->schedule.timelines();
  return std::none_of(timelines.begin(), timelines.end(),
                      [](const auto& each) { return is_unfinished(*each); });
}

/// Whether there is no need to look at it again until its next launch.
bool try_saving(const Launched& launched) {
  Kernel& kernel = *launched.kernel;
  if (kernel.runs_unseen() || !kernel.was_launched(launched.device)) return true;
  const Writes writes(launched);
  if (writes.names.empty() || writes.bytes > most_bytes) return true;

  // Cleared first: a launch that still found it set has been stamped, and so will be seen below.
  kernel.set_launched(launched.device, false);
  const std::vector<Context*> contexts = contexts_of(launched);
  const bool can_save = std::all_of(contexts.begin(), contexts.end(), is_idle) && !kernel.runs_unseen();
  try {
    for (Context* context : can_save ? contexts : std::vector<Context*>()) {
      for (const std::string& name : writes.names) variables::named(*launched.code, *context, name)->save();
    }
    if (!can_save) kernel.set_launched(launched.device, true);
    return can_save;
  } catch (const driver::Failure&) {
    kernel.set_launched(launched.device, true);
    return true;
  }
}

}  // namespace

void note_launched(Kernel& kernel, CUdevice device) {
  constexpr size_t quick_to_read = size_t{256} << 10;
  const bool is_slow = !kernel.was_ever_launched(device) && kernel.code().image.size() > quick_to_read;
  kernel.set_launched(device, true);
  auto& lists = immortal<Lists>();
  const std::lock_guard lock(lists.mutex);
  (is_slow ? lists.unread : lists.unsaved).push_back({kernel.code().shared_from_this(), &kernel, device});
  if (!is_slow) detail::any_unsaved = true;
}

void note_in_graph(Function& function, bool is_graph_known) {
  function.kernel().parameters(function);
  std::atomic<uint64_t>& since = function.kernel().in_graphs_since;
  uint64_t before = Kernel::in_no_graph;
  const bool is_new = since == before && since.compare_exchange_strong(before, ++Kernel::put_in_graphs);
  if (!is_graph_known) since = 0;
  if (!is_new) return;
  for (const Context* context : Context::all_active()) note_launched(function.kernel(), context->device());
}

void detail::save_unsaved() {
  if (captures::any_open()) return;
  auto& lists = immortal<Lists>();
  const std::lock_guard lock(lists.mutex);
  std::erase_if(lists.unsaved, try_saving);
  any_unsaved = !lists.unsaved.empty();
}

void forget(const Code& code) {
  auto& lists = immortal<Lists>();
  const std::lock_guard lock(lists.mutex);
  for (auto* list : {&lists.unsaved, &lists.unread})
    std::erase_if(*list, [&](const Launched& each) { return each.code.get() == &code; });
}

void save_all() {
  std::set<std::shared_ptr<Variable>> written;
  for (const auto& code : Code::all()) {
    for (Kernel* kernel : code->kernels()) {
      for (Context* context : Context::all_active()) {
        if (!kernel->was_launched(context->device()) || (code->home() != nullptr && code->home() != context))
          continue;
        for (const std::string& name : Writes({code, kernel, context->device()}).names)
          written.insert(variables::named(*code, *context, name));
      }
    }
  }
  for (const auto& variable : variables::all()) {
    const Variable::Escapes escapes = variable->escapes();
    if (escapes.written_unseen || !escapes.passed.empty()) written.insert(variable);
  }
  for (const auto& variable : written) variable->save();
}

bool read_ahead() {
  auto& lists = immortal<Lists>();
  std::unique_lock lock(lists.mutex);
  if (lists.unread.empty()) return false;
  const Launched next = std::move(lists.unread.back());
  lists.unread.pop_back();
  lock.unlock();
  if (Writes(next).names.empty()) return true;
  lock.lock();
  lists.unsaved.push_back(next);
  detail::any_unsaved = true;
  return true;
}

}  // namespace unstick::state::kernel_writes
