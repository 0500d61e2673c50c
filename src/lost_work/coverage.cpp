#include "lost_work/coverage.hpp"

#include <algorithm>
#include <unordered_set>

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
  return std::max(moment_of(mark.seen, thread.id), by_context) >= std::min(mark.last, link.as_of);
}

bool is_owned_by(const Thread& thread, const Link& link) {
  return link.as_of >= link.mark->first && thread.own.contains(link.mark) && !has_seen(thread, link);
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

/// A wait fails for all that it may cover, and its error counts only for what it surely covers.
enum class Reach { possible, certain };

/// Visits what lies ahead of the links, at any remove. What a thread has seen hides all that is ahead of it.
template <class Visit>
void for_each_ahead(Links links, const Thread& thread, Reach reach, const Visit& visit) {
  std::unordered_map<const Mark*, Moment> reached;
  while (!links.empty()) {
    const Link link = std::move(links.back());
    links.pop_back();
    Moment& furthest = reached[link.mark.get()];
    if (furthest >= link.as_of) continue;
    furthest = link.as_of;
    const Moment seen = moment_of(link.mark->seen, thread.id);
    for (const auto& [key, each] : link.mark->ahead) {
      const Moment since = reach == Reach::certain ? each.last_wait : each.first_wait;
      if (since > link.as_of || seen >= std::min(each.last_wait, link.as_of)) continue;
      if (auto mark = each.mark.lock()) links.push_back({std::move(mark), std::min(each.as_of, link.as_of)});
    }
    visit(link);
  }
}

}  // namespace

Links links_of(Cover cover, Moment at) {
  if (cover.event != nullptr) return cover.event->behind;
  Links links;
  if (cover.context == nullptr) return links;
  const Stream* stream = cover.stream;
  if (stream != nullptr && stream->mark) links.push_back({stream->mark, at});
  if (stream != nullptr && stream->order == Order::independent) return links;
  for (const auto* marks : {&cover.context->marks, &cover.context->lifted}) {
    for (const auto& each : *marks) {
      if (stream != nullptr && (each == stream->mark || each->order == Order::independent)) continue;
      // The legacy stream waits for the blocking streams, and they for it and all that it has waited for.
      const bool is_via_legacy =
          stream != nullptr && stream->order == Order::blocking && each->order == Order::blocking;
      const Moment as_of = is_via_legacy ? cover.context->last_legacy_work : at;
      // Such order from before the fault is among what the legacy stream's mark has ahead.
      if (as_of >= each->origin) links.push_back({each, as_of, true, at});
    }
  }
  return links;
}

bool fails_bystanders(const Link& link, Moment began) {
  const Mark& mark = *link.mark;
  const Moment lifted = link.is_implied ? mark.lifted_if_implied : mark.lifted;
  return mark.last != 0 && link.as_of >= mark.first && !is_delivered(mark) &&
         (lifted == 0 || lifted > std::min(link.made, began));
}

Links failing(const Links& links, const Thread& thread, Moment began) {
  Links found;
  std::copy_if(links.begin(), links.end(), std::back_inserter(found), [&](const Link& each) {
    return is_owned_by(thread, each) || (fails_bystanders(each, began) && !has_seen(thread, each));
  });
  if (!found.empty() || thread.own.empty()) return found;
  for_each_ahead(links, thread, Reach::possible, [&](const Link& each) {
    if (is_owned_by(thread, each)) found.push_back(each);
  });
  return found;
}

void mark_reported(Mark& mark) {
  mark.is_reported = true;
  if (!mark.is_event && mark.lifted_if_implied == 0)
    mark.context->awaits_work = mark.context->awaits_legacy_work = true;
}

void mark_seen(const Links& links, Thread& thread) {
  Links covered;
  for_each_ahead(links, thread, Reach::certain, [&](const Link& each) { covered.push_back(each); });
  for (const Link& each : covered) {
    const std::shared_ptr<Mark>& mark = each.mark;
    Moment& seen = mark->seen[thread.id];
    seen = std::max(seen, each.as_of);
    if (each.as_of >= mark->first) mark_reported(*mark);
    if (each.as_of >= mark->last && thread.own.erase(mark) > 0) mark->owners.erase(&thread);
  }
  if (thread.own.empty()) thread.has_built_on_loss = false;
}

bool UnawareOwners::hold(const Mark& mark) {
  std::unordered_set<const Mark*> reached{&mark};
  for (std::vector<const Mark*> due{&mark}; !due.empty();) {
    const Mark& next = *due.back();
    due.pop_back();
    const auto known = answers_.find(&next);
    if (known != answers_.end() && !known->second) continue;
    const auto is_unaware = [](const Thread* each) { return each->is_unaware(); };
    if (known != answers_.end() || std::any_of(next.owners.begin(), next.owners.end(), is_unaware))
      return answers_[&mark] = true;
    for (const auto& [key, each] : next.ahead) {
      if (!each.mark.expired() && reached.insert(key).second) due.push_back(key);
    }
  }
  for (const Mark* each : reached) answers_[each] = false;
  return false;
}

void add_owner(const std::shared_ptr<Mark>& mark, Thread& thread) {
  mark->owners.insert(&thread);
  thread.own.insert(mark);
}

Mark::Ahead& put_ahead(Mark& mark, const Link& ahead, Moment at) {
  Mark::Ahead& known = mark.ahead[ahead.mark.get()];
  if (known.mark.expired()) known = {ahead.mark, 0, at, at};
  if (ahead.as_of > known.as_of) {
    known.as_of = ahead.as_of;
    known.last_wait = std::max(known.last_wait, at);
  }
  return known;
}

}  // namespace unstick::lost_work
