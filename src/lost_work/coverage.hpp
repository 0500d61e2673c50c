#pragma once

#include <unordered_map>

#include "objects/core/marks.hpp"

/// Which marks a wait covers, and which of them fail it. All of this needs the tracker's lock.
namespace unstick::lost_work {

using objects::now;
using objects::tick;
using objects::until_now;
using objects::marks::Context;
using objects::marks::Cover;
using objects::marks::Error;
using objects::marks::Event;
using objects::marks::Link;
using objects::marks::Mark;
using objects::marks::Moment;
using objects::marks::Order;
using objects::marks::Stream;
using objects::marks::Thread;
using objects::marks::ThreadId;

using Links = std::vector<Link>;

Links links_of(Cover cover, Moment at);

/// Whether the link fails a thread that is no owner and has seen nothing, in a call that `began` then.
bool fails_bystanders(const Link& link, Moment began);

/// The links that fail this thread's wait, and those to its own lost work that lies ahead of them.
Links failing(const Links& links, const Thread& thread, Moment began);

/// Some call has failed for the mark, so new work anywhere in its context may lift it.
void mark_reported(Mark& mark);

/// The thread has seen the error from a wait that covered these links, and so all that lies ahead of them.
void mark_seen(const Links& links, Thread& thread);

/// Finds the marks whose work, or any work ahead of it, belongs to a thread that has yet to have the error.
class UnawareOwners {
 public:
  bool hold(const Mark& mark);

 private:
  std::unordered_map<const Mark*, bool> answers_;
};

void add_owner(const std::shared_ptr<Mark>& mark, Thread& thread);

/// The work of `mark` from `at` on is behind `ahead`.
Mark::Ahead& put_ahead(Mark& mark, const Link& ahead, Moment at);

}  // namespace unstick::lost_work
