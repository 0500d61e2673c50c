#include "report/journal.hpp"

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::report::journal {
namespace {

struct Journal {
  Mutex<LockKind::journal> mutex;
  Entry latest;
  Entry latest_loss;
  void (*notice)(const Entry&) = nullptr;
};

}  // namespace

Entry add(Event event) {
  auto& journal = immortal<Journal>();
  const std::lock_guard lock(journal.mutex);
  event.number = journal.latest ? journal.latest->number + 1 : 1;
  journal.latest = std::make_shared<const Event>(std::move(event));
  if (journal.latest->is_loss()) journal.latest_loss = journal.latest;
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
  return journal.latest_loss;
}

void forward_to(void (*notice)(const Entry&)) {
  auto& journal = immortal<Journal>();
  const std::lock_guard lock(journal.mutex);
  journal.notice = notice;
}

}  // namespace unstick::report::journal
