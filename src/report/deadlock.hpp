#pragma once

#include <string>

#include "support/loader_watch.hpp"

namespace unstick::report {

inline constexpr std::chrono::seconds patience_for_loader{60};

/// For work that may need the loader's lock while it holds up the program's calls. A library's constructor or
/// destructor holds that lock, and may make such a call. The work may be inside the driver by then, so it
/// can't be called off: the process ends, with a message that begins with the name of the `work`.
[[nodiscard]] LoaderWatch end_on_deadlock(std::string work);

/// For a thread that is taking back the interpreter's lock, inside that `extension`. Unless the result is
/// destroyed within the same time, the process ends.
[[nodiscard]] std::promise<void> end_on_deadlock_in(std::string extension);

}  // namespace unstick::report
