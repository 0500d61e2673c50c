#include "lost_work/tracker.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace unstick::lost_work {
namespace {

using Course = Thread::Course;

/// A mark may never be lifted by the rule: an owner may sleep for good, or every new thread may wait before
/// it launches. And marks may go round a ring of streams. Either case ends after this many errors.
constexpr unsigned most_failures = 32;

/// A producer that checks nothing can never see the error. Such a thread goes on once its work has failed
/// this many waits of other threads, or callbacks of its own.
constexpr unsigned most_unheeded = 8;

void publish(Thread& thread) {
  thread.has_news = thread.is_stopped;
  thread.is_involved = thread.pending_error != 0 || !thread.own.empty() || thread.course != Course::usual;
}

void publish(Context& context) {
  const auto is_spent = [](const auto& each) { return each->lifted_if_implied != 0 && each->owners.empty(); };
  std::copy_if(context.marks.begin(), context.marks.end(), std::back_inserter(context.lifted), is_spent);
  std::erase_if(context.marks, is_spent);
  bool awaits = context.is_dropping;
  for (const auto& each : context.marks) {
    awaits |= each->lifted_if_implied == 0 &&
              (each->is_reported || !each->has_gone_on || each->order != Order::independent);
  }
  context.has_marks = !context.marks.empty();
  context.awaits_work = awaits;
  context.awaits_legacy_work = awaits || context.has_news_for_legacy;
}

/// For work that runs or is dropped.
void record_order(const Stream& stream) {
  if (stream.order != Order::legacy) return;
  stream.context.last_legacy_work = until_now();
  stream.context.has_news_for_legacy = false;
}

void record_growth(const Stream& stream) {
  if (stream.order != Order::blocking) return;
  stream.context.has_news_for_legacy = true;
  stream.context.awaits_legacy_work = true;
}

/// A lifted mark matters only while its stream or an event holds it.
void forget_unused(Context& context) {
  std::erase_if(context.lifted, [](const auto& each) { return each.use_count() == 1; });
}

void stop_with(Thread& thread, Error error) {
  thread.pending_error = error;
  thread.is_stopped = true;
  thread.is_paused = false;
  publish(thread);
}

void disown(Thread& thread) {
  for (const auto& each : std::exchange(thread.own, {})) each->owners.erase(&thread);
}

void clear_errors(Thread& thread) {
  thread.pending_error = thread.carried = 0;
  thread.is_stopped = thread.is_paused = thread.has_ignored_wait = thread.had_doubt = false;
  thread.others_failed = thread.callbacks_failed = 0;
}

/// A call that uses nothing up would fail for ever. So such a call is spared what it has been given before,
/// once its thread has seen the error elsewhere.
void spare_repeats(Links& failed, const Thread& thread) {
  std::erase_if(failed, [&](const Link& each) {
    const auto given = each.mark->given.find(thread.id);
    return thread.pending_error == 0 && given != each.mark->given.end() &&
           given->second >= std::min(each.mark->last, each.as_of);
  });
}

void mark_given(const Links& failed, const Thread& thread) {
  for (const Link& each : failed) {
    Moment& given = each.mark->given[thread.id];
    given = std::max(given, each.as_of);
  }
}

/// For an event whose own work did not run. The mark fails each thread once, whatever else the thread has
/// seen.
Link event_mark(const Links& behind, Context* context, Error error, Moment origin, Moment at) {
  auto mark = std::make_shared<Mark>();
  mark->error = error;
  mark->context = context;
  mark->is_event = true;
  mark->origin = origin;
  mark->last = at;
  for (const Link& each : behind) put_ahead(*mark, each, at);
  return {std::move(mark), at};
}

}  // namespace

Error Tracker::last_error() {
  const std::lock_guard lock(mutex_);
  return last_error_;
}

void Tracker::add(Thread& thread) {
  const std::lock_guard lock(mutex_);
  thread.id = ++last_thread_;
  thread.system_id = gettid();
  threads_[thread.id] = &thread;
}

void Tracker::remove(Thread& thread) {
  const std::lock_guard lock(mutex_);
  disown(thread);
  threads_.erase(thread.id);
}

Mark& Tracker::add_loss(Stream& stream, Thread* owner, Error error, Moment origin, Moment at) {
  if (!stream.mark || stream.mark->lifted_if_implied != 0) {
    const std::shared_ptr<Mark> earlier = std::exchange(stream.mark, std::make_shared<Mark>());
    if (earlier) {
      std::erase_if(earlier->ahead, [](const auto& each) { return each.second.mark.expired(); });
      stream.mark->ahead = earlier->ahead;
      put_ahead(*stream.mark, {earlier, earlier->last}, earlier->last);
    }
    stream.mark->context = &stream.context;
    stream.mark->order = stream.order;
    stream.mark->first = at;
    stream.context.marks.push_back(stream.mark);
  }
  Mark& mark = *stream.mark;
  mark.error = error;
  mark.origin = std::max(mark.origin, origin);
  mark.last = std::max(mark.last, at);
  mark.is_inherited = mark.is_reported = mark.has_gone_on = false;
  mark.bystanders_failed = 0;
  stream.is_marked = stream.context.has_marks = true;
  stream.context.awaits_work = stream.context.awaits_legacy_work = true;
  record_growth(stream);
  if (owner != nullptr) {
    add_owner(stream.mark, *owner);
    publish(*owner);
  }
  return mark;
}

void Tracker::mark_lost(const Loss& loss, Error error) {
  const std::lock_guard lock(mutex_);
  const Moment fault = tick();
  last_fault_ = fault;
  last_error_ = error;
  inherited_failures_ = 0;
  is_held_open_ = loss.is_held_open;
  is_cut_due_ = false;
  std::set<Context*> contexts;
  for (const Loss::OnStream& each : loss.streams) contexts.insert(&each.stream->context);
  for (Context* each : contexts) forget_unused(*each);
  for (const auto& [stream, first, last, owners, is_delivered] : loss.streams) {
    Mark& mark = add_loss(*stream, nullptr, error, fault, last);
    mark.first = std::min(mark.first, first);
    mark.seen.clear();
    mark.given.clear();
    for (Thread* each : owners) {
      add_owner(stream->mark, *each);
      stop_with(*each, error);
    }
    if (is_delivered && mark.owners.empty()) {
      mark.is_delivered = true;
      lift(mark, false);
      last_seen_ = tick();
    } else {
      stream->context.is_dropping = true;
      dropping_.insert(&stream->context);
    }
  }
  for (Thread* each : loss.held_up) stop_with(*each, error);
  for (Thread* each : loss.paused) {
    if (each->is_stopped) continue;
    stop_with(*each, error);
    each->is_paused = true;
  }
  const auto link_to = [&](const Loss::Position& position) {
    const Stream* stream = position.stream;
    const bool is_marked = stream != nullptr && stream->mark && stream->mark->origin == fault;
    return is_marked ? Links{{stream->mark, position.as_of}} : Links();
  };
  for (const auto& [waiter, source] : loss.dependencies) {
    for (const Link& each : link_to(source))
      put_ahead(*waiter.stream->mark, each, waiter.as_of).first_wait = 0;
  }
  for (const auto& [event, position] : loss.events) {
    Context* context = position.stream != nullptr ? &position.stream->context : nullptr;
    event->behind = link_to(position);
    event->behind.push_back(event_mark(event->behind, context, error, fault, fault));
    event->is_marked = true;
  }
}

void Tracker::mark_lost(Stream& stream, Thread& thread, Error error) {
  const std::lock_guard lock(mutex_);
  const Moment at = tick();
  add_loss(stream, &thread, error, at, at);
  stop_with(thread, error);
}

void Tracker::stop(Thread& thread, Error error) {
  const std::lock_guard lock(mutex_);
  close_loss();
  stop_with(thread, error != 0 ? error : last_error_);
}

bool Tracker::is_handled(const Mark& mark) const {
  return last_seen_ > mark.origin && !mark.is_held &&
         std::none_of(mark.owners.begin(), mark.owners.end(),
                      [](Thread* each) { return each->is_unaware(); });
}

void Tracker::lift(Mark& mark, bool only_if_implied) {
  if (mark.lifted != 0 || (only_if_implied && mark.lifted_if_implied != 0)) return;
  const Moment at = tick();
  mark.context->last_lift = at;
  if (mark.lifted_if_implied == 0) mark.lifted_if_implied = at;
  if (!only_if_implied) mark.lifted = at;
}

void Tracker::lift_handled(Stream& stream) {
  UnawareOwners unaware;
  const auto go_on = [&](Mark& mark, bool is_implied) {
    mark.has_gone_on = true;
    const bool is_due = is_implied ? mark.lifted_if_implied == 0 && mark.is_reported : mark.lifted == 0;
    if (is_due && is_handled(mark) && !unaware.hold(mark)) lift(mark, is_implied);
  };
  if (stream.mark) go_on(*stream.mark, false);
  for (const auto& each : stream.context.marks) go_on(*each, true);
}

void Tracker::record_work(Stream& stream, bool is_new) {
  if (is_new) lift_handled(stream);
  stream.is_marked = stream.mark && stream.mark->lifted == 0;
  record_order(stream);
  publish(stream.context);
}

Admission Tracker::admit_slowly(Stream& stream, Thread* owner, bool is_new) {
  const std::lock_guard lock(mutex_);
  if (stream.context.is_dropping || (owner != nullptr && owner->is_stopped && !dropping_.empty())) {
    add_loss(stream, owner, last_error_, last_fault_, tick());
    record_order(stream);
    if (owner != nullptr) stop_with(*owner, last_error_);
    return {Admission::drop, last_error_};
  }
  if (owner != nullptr && owner->is_stopped) {
    add_loss(stream, owner, owner->pending_error, last_fault_, tick());
    return {Admission::refuse, owner->pending_error};
  }
  record_work(stream, is_new);
  if (owner != nullptr) build_on_loss(stream, *owner);
  return {};
}

/// The thread's work runs on results that were lost, so no lift may excuse a wait for that work.
void Tracker::build_on_loss(Stream& stream, Thread& thread) {
  const auto is_unaware = [&](const Thread* each) { return each != &thread && each->is_unaware(); };
  const Mark* fleeting = nullptr;
  for (const Link& each : links_of(stream, now())) {
    if (!fails_bystanders(each, now()) || failing({each}, thread, now()).empty()) continue;
    const Mark& mark = *each.mark;
    thread.has_built_on_loss |=
        !thread.own.contains(each.mark) || std::any_of(mark.owners.begin(), mark.owners.end(), is_unaware);
    add_owner(each.mark, thread);
    if (each.is_implied || mark.lifted_if_implied != 0) fleeting = &mark;
  }
  // Work elsewhere lifts such a mark, so this stream needs one of its own.
  const bool has_own = thread.own.contains(stream.mark) && stream.mark->lifted_if_implied == 0;
  if (fleeting != nullptr && !has_own && inherited_failures_ < most_failures)
    add_loss(stream, &thread, fleeting->error, fleeting->origin, tick()).is_inherited = true;
  publish(stream.context);
  publish(thread);
}

void Tracker::renew(Stream& stream, const Thread& thread) {
  if (!needs_look(stream)) return;
  const std::lock_guard lock(mutex_);
  // An owner's wait will fail, and then no work is queued.
  if (!stream.context.is_dropping && !thread.own.contains(stream.mark)) lift_handled(stream);
}

Error Tracker::dropping(Stream& stream) {
  if (!stream.context.awaits_work) return 0;
  const std::lock_guard lock(mutex_);
  return stream.context.is_dropping ? last_error_ : 0;
}

Error Tracker::peek_slowly(Cover cover, Thread& thread, Moment began) {
  const std::lock_guard lock(mutex_);
  const Links failed = failing(links_of(cover, now()), thread, began);
  if (!failed.empty()) return failed.back().mark->error;
  if (thread.carried == 0) thread.course = Course::usual;
  publish(thread);
  return thread.carried;
}

void Tracker::close_loss() {
  is_cut_due_ = is_held_open_;
  if (is_held_open_) return;
  for (Context* each : std::exchange(dropping_, {})) {
    each->is_dropping = false;
    publish(*each);
  }
}

void Tracker::mark_error_seen(Thread& thread, Call call) {
  clear_errors(thread);
  thread.last_seen = last_seen_ = tick();
  thread.course = call == Call::work || call == Call::other ? Course::running_on : Course::usual;
}

void Tracker::count_failure(const Link& link, Thread& thread) {
  Mark& mark = *link.mark;
  const bool is_own = mark.owners.contains(&thread);
  mark_reported(mark);
  mark.is_held = false;
  mark.has_gone_on |= is_own;
  inherited_failures_ += mark.is_inherited ? 1 : 0;
  if (!is_own && !mark.is_event && mark.has_gone_on && ++mark.bystanders_failed >= most_failures)
    lift(mark, false);

  if (const auto maker = threads_.find(mark.made_by); maker != threads_.end()) {
    if (maker->second->course == Course::running_on) maker->second->course = Course::excused;
    if (std::exchange(maker->second->has_built_on_loss, false) && maker->second != &thread)
      stop_with(*maker->second, mark.error);
  }
  for (Thread* each : mark.owners) {
    const bool is_deaf = each != &thread && each->is_stopped && each->carried != 0 && !each->has_ignored_wait;
    if (!is_deaf || ++each->others_failed < most_unheeded) continue;
    each->is_stopped = false;
    each->last_seen = now();
    each->course = Course::running_on;
    for (const auto& own : each->own) own->is_held = own->lifted == 0 && !own->is_event;
    publish(*each);
  }
}

Error Tracker::give(Cover cover, Thread& thread, Moment began, Call call, Heed heed) {
  const std::lock_guard lock(mutex_);
  const bool is_seen = heed == Heed::checked || (heed == Heed::doubtful && thread.had_doubt);
  const bool settles = is_seen && call != Call::free;
  const Links links = links_of(cover, until_now());
  Links failed = failing(links, thread, began);
  if (!settles) spare_repeats(failed, thread);
  // A thread that is cleaning up is not waiting for other threads' work, once either side has had the error.
  std::erase_if(failed, [&](const Link& each) {
    return call == Call::free && !thread.own.contains(each.mark) &&
           (thread.last_seen > each.mark->origin || is_handled(*each.mark));
  });
  const Error error = !failed.empty() ? failed.back().mark->error : thread.carried.load();
  if (error == 0) return 0;

  // A library goes on after its error, with tensors that must not be poisoned yet.
  if (is_seen || !is_held_open_) close_loss();
  ++thread.errors_given;
  ++errors_given_;
  thread.last_given = error;
  mark_given(failed, thread);
  for (const Link& each : failed) {
    if (is_seen || !thread.own.contains(each.mark)) count_failure(each, thread);
  }
  if (is_seen) {
    if (settles) mark_seen(links, thread);
    if (settles && cover.context != nullptr && cover.stream == nullptr)
      thread.saw_context[cover.context] = now();
    mark_error_seen(thread, call);
  } else {
    thread.had_doubt |= heed == Heed::doubtful;
    thread.has_ignored_wait |= call != Call::work;
    thread.carried = error;
    stop_with(thread, error);
  }
  publish(thread);
  return error;
}

Error Tracker::give_again(Thread& thread) {
  const std::lock_guard lock(mutex_);
  close_loss();
  ++thread.errors_given;
  ++errors_given_;
  return thread.last_given = last_error_;
}

Error Tracker::give_to_callback(Stream& stream, Thread& thread, Moment began) {
  if (is_clear(stream, thread, began)) return 0;
  const std::lock_guard lock(mutex_);
  const Links links = links_of(stream, until_now());
  const Links failed = failing(links, thread, began);
  if (failed.empty()) return 0;
  close_loss();
  for (const Link& each : failed) count_failure(each, thread);
  last_seen_ = tick();
  if (++thread.callbacks_failed >= most_unheeded) {
    mark_seen(links, thread);
    mark_error_seen(thread, Call::wait);
    publish(thread);
  }
  return failed.back().mark->error;
}

void Tracker::cut() {
  const std::lock_guard lock(mutex_);
  close_loss();
  last_seen_ = tick();
}

void Tracker::release(Moment fault) {
  const std::lock_guard lock(mutex_);
  if (fault != last_fault_ || !is_cut_due_) return;
  is_held_open_ = false;
  close_loss();
}

std::vector<int> Tracker::paused() {
  const std::lock_guard lock(mutex_);
  std::vector<int> found;
  for (const auto& [id, thread] : threads_) {
    if (thread->is_paused) found.push_back(thread->system_id);
  }
  return found;
}

void Tracker::resume(int paused) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, thread] : threads_) {
    if (!thread->is_paused || thread->system_id != paused) continue;
    clear_errors(*thread);
    publish(*thread);
  }
}

void Tracker::deliver(Cover cover, Thread& thread) {
  const std::lock_guard lock(mutex_);
  close_loss();
  const auto own = thread.own;
  mark_seen(links_of(cover, until_now()), thread);
  disown(thread);
  for (const auto& each : own) {
    each->seen[thread.id] = now();
    each->is_delivered = each->owners.empty();
    if (each->is_delivered && !each->is_event) lift(*each, false);
  }
  mark_error_seen(thread, Call::wait);
  publish(thread);
}

void Tracker::record(Event& event, Cover source, Thread& thread, Error lost, bool may_not_be) {
  if (lost == 0 && !event.is_marked && is_clear(source, thread, now())) return;
  const std::lock_guard lock(mutex_);
  if (source.stream != nullptr) record_work(*source.stream, false);
  Links behind = links_of(source, until_now());
  std::erase_if(behind, [&](const Link& each) {
    return !fails_bystanders(each, now()) && each.mark->owners.empty() && each.mark->ahead.empty();
  });

  bool is_inherited = false;
  for (const Link& each : behind) {
    Mark& mark = *each.mark;
    if (!fails_bystanders(each, now())) continue;
    if (mark.context->is_dropping || (thread.is_stopped && mark.owners.contains(&thread))) lost = mark.error;
    is_inherited |= !each.is_implied && std::exchange(mark.is_held, false);
  }
  const bool is_built_on_loss = thread.has_built_on_loss && !failing(behind, thread, now()).empty();
  const bool is_running_on =
      (thread.course == Course::running_on || is_built_on_loss) && source.context != nullptr;
  if (lost != 0 || is_inherited || is_running_on) {
    const bool is_news = lost != 0 || !failing(behind, thread, now()).empty();
    const Link own = event_mark(behind, source.context, lost != 0 ? lost : last_error_, last_fault_, tick());
    own.mark->is_inherited = lost == 0;
    own.mark->made_by = is_running_on ? thread.id : 0;
    if (!is_news) own.mark->seen[thread.id] = own.as_of;
    behind.push_back(own);
  }
  const auto fails = [&](const Link& each) { return fails_bystanders(each, now()); };
  if (may_not_be && event.is_marked && std::none_of(behind.begin(), behind.end(), fails)) return;
  event.behind = std::move(behind);
  event.is_marked = !event.behind.empty();
}

void Tracker::refuse_record(Event& event, Context& context, Thread& thread) {
  const std::lock_guard lock(mutex_);
  const bool is_news = thread.is_stopped || !failing(event.behind, thread, now()).empty();
  std::erase_if(event.behind,
                [](const Link& each) { return each.mark->is_event && each.mark->ahead.empty(); });
  const Link& own = event.behind.emplace_back(event_mark({}, &context, last_error_, last_fault_, tick()));
  if (!is_news) own.mark->seen[thread.id] = own.as_of;
  event.is_marked = true;
}

void Tracker::follow(Stream& stream, Cover source, Thread& thread, bool is_only_order) {
  if (!needs_look(stream) && is_clear(source, thread, now())) return;
  const std::lock_guard lock(mutex_);
  Links links = links_of(source, until_now());
  // An event that only inherited a mark from this same stream would pass it back for ever.
  const bool is_echo = std::any_of(links.begin(), links.end(), [&](const Link& each) {
    return each.mark == stream.mark && !each.is_implied && (is_only_order || each.mark->is_inherited);
  });

  // To wait for an event is not to ask after its job, so a thread that has seen all the work is spared.
  Links streams = links;
  std::erase_if(streams, [](const Link& each) { return each.mark->is_event && !each.mark->ahead.empty(); });
  for (Link& each : streams) each.as_of = std::max(each.as_of, each.mark->last);
  Links failed = failing(streams, thread, now());
  if (!failed.empty() ||
      std::any_of(links.begin(), links.end(), [](auto& each) { return each.mark->made_by; }))
    failed = failing(links, thread, now());
  const auto passes = [&](const Link& each) {
    const Mark& mark = *each.mark;
    if (stream.context.is_dropping) return true;
    if (is_echo) return false;
    if (thread.course == Course::excused && mark.origin <= thread.last_seen) return false;
    if (mark.is_inherited && inherited_failures_ >= (is_only_order ? 1 : most_failures)) return false;
    if (is_only_order &&
        (mark.is_event || (mark.is_reported && (is_handled(mark) || inherited_failures_ > 0))))
      return false;
    return fails_bystanders(each, now());
  };

  Thread* owner = thread.is_delegate ? nullptr : &thread;
  const auto cause = std::find_if(failed.begin(), failed.end(), passes);
  if (cause != failed.end()) {
    const bool had_loss = stream.is_marked && !stream.mark->is_inherited && !stream.mark->is_reported;
    Mark& mark = add_loss(stream, owner, cause->mark->error, cause->mark->origin, tick());
    mark.is_inherited = !had_loss && !stream.context.is_dropping;
    mark.is_held = !stream.context.is_dropping;
    if (stream.context.is_dropping && owner != nullptr) stop_with(thread, mark.error);
  } else if (!stream.context.is_dropping && !thread.is_stopped) {
    for (const Link& each : thread.course != Course::usual && owner != nullptr ? failed : Links())
      add_owner(each.mark, thread);
    publish(thread);
    record_work(stream, !is_only_order);
  }
  record_order(stream);
  if (links.empty()) return;

  if (!stream.mark) {
    stream.mark = std::make_shared<Mark>();
    stream.mark->context = &stream.context;
    stream.mark->order = stream.order;
    stream.mark->lifted = stream.mark->lifted_if_implied = 1;
    if (std::has_single_bit(stream.context.lifted.size())) forget_unused(stream.context);
    stream.context.lifted.push_back(stream.mark);
  }
  record_growth(stream);
  std::erase_if(stream.mark->ahead, [](const auto& each) { return each.second.mark.expired(); });
  const Moment at = cause != failed.end() ? stream.mark->last : tick();
  for (const Link& each : links) {
    if (each.mark != stream.mark) put_ahead(*stream.mark, each, at);
  }
}

bool Tracker::drops_wait_for_value(Stream& stream, Thread& thread, bool is_known_lost) {
  if (!is_known_lost && is_clear(stream.context, thread, now())) return false;
  const std::lock_guard lock(mutex_);
  Links failed = failing(links_of(stream.context, now()), thread, now());
  spare_repeats(failed, thread);
  if (failed.empty() && !is_known_lost) return false;
  const Error error = failed.empty() ? last_error_ : failed.back().mark->error;
  add_loss(stream, &thread, error, last_fault_, tick());
  mark_given(failed, thread);
  stop_with(thread, error);
  return true;
}

void Tracker::forget(Context& context, Thread& thread) {
  const std::lock_guard lock(mutex_);
  const bool had_marks = !context.marks.empty();
  for (const auto& mark : context.marks) {
    for (Thread* each : std::exchange(mark->owners, {})) {
      each->own.erase(mark);
      if (each->is_stopped) each->carried = each->pending_error;
      publish(*each);
    }
    mark->is_held = false;
    lift(*mark, false);
  }
  context.is_dropping = false;
  dropping_.erase(&context);
  publish(context);
  context.lifted.clear();
  if (had_marks && thread.own.empty()) clear_errors(thread);
  publish(thread);
}

bool Tracker::is_fault_unseen() {
  const std::lock_guard lock(mutex_);
  return last_seen_ < last_fault_;
}

}  // namespace unstick::lost_work
