#include "report/journal.hpp"

#include <deque>

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::report::journal {
namespace {

constexpr size_t most_losses = 64;

struct Journal {
  Mutex<LockKind::journal> mutex;
  Entry latest;
  std::deque<Entry> losses;
  void (*notice)(const Entry&) = nullptr;
};

}  // namespace

Entry add(Event event) {
  auto& journal = immortal<Journal>();
  const std::lock_guard lock(journal.mutex);
  event.number = journal.latest ? journal.latest->number + 1 : 1;
  journal.latest = std::make_shared<const Event>(std::move(event));
  if (journal.latest->is_loss()) journal.losses.push_back(journal.latest);
  if (journal.losses.size() > most_losses) journal.losses.pop_front();
  if (journal.notice != nullptr) journal.notice(journal.latest);
  return journal.latest;
}

Entry latest() {
  auto& journal = immortal<Journal>();
  const std::lock_guard lock(journal.mutex);
  return journal.latest;
}

Entry latest_fault_or_deadline() {
  auto& journal = immortal<Journal>();
  const std::lock_guard lock(journal.mutex);
  return journal.losses.empty() ? nullptr : journal.losses.back();
}

Entry loss_after(uint64_t number) {
  auto& journal = immortal<Journal>();
  const std::lock_guard lock(journal.mutex);
  for (const Entry& each : journal.losses) {
    if (each->number > number) return each;
  }
  return nullptr;
}

void forward_to(void (*notice)(const Entry&)) {
  auto& journal = immortal<Journal>();
  const std::lock_guard lock(journal.mutex);
  journal.notice = notice;
}

}  // namespace unstick::report::journal
