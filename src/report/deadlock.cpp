#include "report/deadlock.hpp"

#include <fmt/core.h>

#include "report/publish.hpp"
#include "support/background.hpp"
#include "support/stuck_exit.hpp"

namespace unstick::report {

LoaderWatch end_on_deadlock(std::string work) {
  auto end = [work = std::move(work)] {
    say(fmt::format(
        "{} has waited {} s while a library was being loaded or unloaded, so the process ends. That library "
        "may be calling CUDA from a constructor or destructor: load it before the GPU is in use, and keep "
        "it loaded",
        work, patience_for_loader.count()));
    exit_as_stuck();
  };
  return {patience_for_loader, std::move(end)};
}

std::promise<void> end_on_deadlock_in(std::string extension) {
  std::promise<void> ended;
  start_in_background([extension = std::move(extension), ended = ended.get_future().share()] {
    // Looks are counted, since the clock runs on while the process is stopped.
    for (int64_t looks = 0; looks < patience_for_loader.count(); ++looks) {
      if (ended.wait_for(std::chrono::seconds(1)) == std::future_status::ready) return;
    }
    say(fmt::format(
        "a call from {} has waited {} s to get Python's lock back after a CUDA error, so the process ends. "
        "Another thread may be waiting for a lock of that extension's: have it release Python's first",
        extension, patience_for_loader.count()));
    exit_as_stuck();
  });
  return ended;
}

}  // namespace unstick::report
