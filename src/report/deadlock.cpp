#include "report/deadlock.hpp"

#include <fmt/core.h>

#include "report/publish.hpp"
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

}  // namespace unstick::report
