#pragma once

#include <memory>

#include "report/event.hpp"

/// The latest events, for a program that asks.
namespace unstick::report::journal {

using Entry = std::shared_ptr<const Event>;

/// Gives the event its number.
Entry add(Event event);

/// Null if there has been none.
Entry latest();
Entry latest_fault_or_deadline();

/// The next fault or deadline after that event, among the last 64.
Entry loss_after(uint64_t number);

/// `notice` is given each later entry, in order, by the thread that adds it. `notice` must not wait.
void forward_to(void (*notice)(const Entry&));

}  // namespace unstick::report::journal
