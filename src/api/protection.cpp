#include "api/protection.hpp"

#include "intercept/calls/lookup.hpp"
#include "intercept/guarded.hpp"
#include "intercept/start_up.hpp"
#include "report/publish.hpp"

namespace unstick::api {
namespace {

constexpr const char* too_late =
    "this process is not protected, since the NVIDIA driver was loaded before unstick: load or link unstick "
    "first, or start the program with `unstick run`";

// The one thing done before the program calls CUDA: in this case its calls would never get here.
const bool is_too_late = [] {
  const bool came_second = driver::library::came_first();
  if (came_second) report::say(too_late);
  return came_second;
}();

}  // namespace

const char* why_unprotected() {
  if (is_too_late) return too_late;
  switch (intercept::mode()) {
    case intercept::Mode::broken:
      return intercept::start_up_failure().what();
    case intercept::Mode::forked:
      return "this process was forked after CUDA had started, and can't use it";
    default:
      if (objects::uncarried::has_old_runtime()) return intercept::old_runtime_warning;
      return driver::library::is_also_used_directly() ? too_late : nullptr;
  }
}

void require_protection() {
  if (const char* why = why_unprotected()) throw Failure{UNSTICK_UNPROTECTED, why};
}

CUresult as_driver_call(FunctionRef<void()> body, size_t bytes) {
  // The name is for the report of a shortage.
  intercept::Site site{bytes != 0 ? driver::symbol<"cuMemCreate"> : driver::symbol<"cuCtxCreate">, false};
  site.request.bytes = bytes;
  return intercept::guarded(site, intercept::Needs::state, [&] { return body(), CUDA_SUCCESS; });
}

}  // namespace unstick::api
