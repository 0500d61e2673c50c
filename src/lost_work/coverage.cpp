#include "lost_work/coverage.hpp"

#include <algorithm>
#include <functional>
#include <unordered_map>

namespace unstick::lost_work {
namespace {

template <class Key>
Moment moment_of(const std::map<Key, Moment>& moments, Key key) {
  const auto found = moments.find(key);
  return found != moments.end() ? found->second : 0;
}

bool has_seen(const Thread& thread, const Link& link) {
  const Mark& mark = *link.mark;
  const Moment by_context = mark.is_event ? moment_of<const Context*>(thread.saw_context, mark.context) : 0;
  return std::max(moment_of(mark.seen, thread.id), by_context) >= std::min(mark.changed, link.as_of);
}

bool is_owned_by(const Thread& thread, const Link& link) {
  return thread.own.contains(link.mark) && !has_seen(thread, link);
}

/// The legacy stream waits for the blocking streams, and they for it and all that it has waited for.
bool is_ordered_behind(const Stream& stream, const Mark& mark) {
  if (stream.order == Order::independent || mark.order == Order::independent) return false;
  return stream.order == Order::legacy || mark.order == Order::legacy || mark.is_ahead_of_legacy;
}

/// An event's mark lasts only as long as the error has to come from a wait.
bool is_delivered(const Mark& mark) {
  const auto is_source_delivered = [](const auto& each) {
    const auto source = each.second.mark.lock();
    return source && source->is_delivered;
  };
  return mark.is_event
             ? !mark.ahead.empty() && std::all_of(mark.ahead.begin(), mark.ahead.end(), is_source_delivered)
             : mark.is_delivered;
}

/// Visits what lies ahead of the links, at any remove. What the thread has seen hides all that is ahead of
/// it.
template <class Visit>
void for_each_ahead(Links links, const Thread& thread, const Visit& visit, Moment slack = 0) {
  std::unordered_map<const Mark*, Moment> reached;
  while (!links.empty()) {
    const Link link = std::move(links.back());
    links.pop_back();
    Moment& furthest = reached[link.mark.get()];
    if (furthest >= link.as_of) continue;
    furthest = link.as_of;
    const Moment seen = moment_of(link.mark->seen, thread.id);
    for (const auto& [key, each] : link.mark->ahead) {
      const Moment as_of = std::min(each.as_of, link.as_of + slack);
      auto mark = each.mark.lock();
      if (mark && each.since <= link.as_of + slack && seen < std::max(as_of, each.since))
        links.push_back({std::move(mark), as_of});
    }
    visit(link);
  }
}

template <class Test>
Links without(Links links, const Test& is_unwanted) {
  std::erase_if(links, [&](const Link& each) { return std::invoke(is_unwanted, each); });
  return links;
}

}  // namespace

Links links_of(Cover cover, Moment now) {
  if (cover.event != nullptr) return cover.event->behind;
  Links links;
  if (cover.context == nullptr) return links;
  const Stream* stream = cover.stream;
  if (stream != nullptr && stream->mark) links.push_back({stream->mark, now});
  if (stream != nullptr && stream->order == Order::independent) return links;
  for (const auto* marks : {&cover.context->marks, &cover.context->lifted}) {
    for (const auto& each : *marks) {
      if (stream == nullptr || (each != stream->mark && is_ordered_behind(*stream, *each)))
        links.push_back(
            {each, now, true,
             stream != nullptr && stream->order == Order::blocking && each->order == Order::blocking});
    }
  }
  return links;
}

bool fails_bystanders(const Link& link, Moment began) {
  const Moment lifted = link.is_implied ? link.mark->lifted_if_implied : link.mark->lifted;
  return link.mark->changed != 0 && !is_delivered(*link.mark) &&
         (lifted == 0 || lifted > std::min(link.as_of, began));
}

Links failing(const Links& links, const Thread& thread, Moment began) {
  Links found;
  std::copy_if(links.begin(), links.end(), std::back_inserter(found), [&](const Link& each) {
    return is_owned_by(thread, each) || (fails_bystanders(each, began) && !has_seen(thread, each));
  });
  if (!found.empty() || thread.own.empty()) return found;
  for_each_ahead(without(links, &Link::is_rough), thread, [&](const Link& each) {
    if (is_owned_by(thread, each)) found.push_back(each);
  });
  if (!found.empty()) return found;
  // A rough link, or one to part of a stream's loss and so one moment short of the whole, may lead to more.
  // That fails the wait once, and uses nothing up.
  const auto fail_once = [&](const Link& each) {
    if (is_owned_by(thread, each) && !each.mark->given.contains(thread.id)) found.push_back(each);
  };
  for_each_ahead(links, thread, fail_once, 1);
  return found;
}

void mark_reported(Mark& mark) {
  mark.is_reported = true;
  if (!mark.is_event && mark.lifted_if_implied == 0)
    mark.context->awaits_work = mark.context->awaits_legacy_work = true;
}

void mark_seen(const Links& links, Thread& thread) {
  Links covered;
  for_each_ahead(without(links, &Link::is_implied), thread,
                 [&](const Link& each) { covered.push_back(each); });
  // An implied order is known only roughly, so it excuses no later wait for another thread's event.
  const auto only_leads_on = [&](const Link& each) {
    return each.is_rough && !fails_bystanders(each, each.as_of) && !thread.own.contains(each.mark);
  };
  for_each_ahead(without(links, only_leads_on), thread, [&](const Link& each) {
    if (!each.mark->is_event || thread.own.contains(each.mark)) covered.push_back(each);
  });
  for (const Link& each : covered) {
    const std::shared_ptr<Mark>& mark = each.mark;
    Moment& seen = mark->seen[thread.id];
    seen = std::max(seen, each.as_of);
    mark_reported(*mark);
    if (each.as_of >= mark->changed && thread.own.erase(mark) > 0) mark->owners.erase(&thread);
  }
  if (thread.own.empty()) thread.has_built_on_loss = false;
}

void add_owner(const std::shared_ptr<Mark>& mark, Thread& thread) {
  mark->owners.insert(&thread);
  thread.own.insert(mark);
}

void put_ahead(Mark& mark, const Link& ahead, Moment now) {
  if (ahead.mark.get() == &mark) return;
  Mark::Ahead& known = mark.ahead[ahead.mark.get()];
  if (known.mark.expired()) known = {ahead.mark, 0, now};
  known.as_of = std::max(known.as_of, ahead.as_of);
}

}  // namespace unstick::lost_work
