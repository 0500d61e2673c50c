#include "driver/exit_handlers.hpp"

#include <cxxabi.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <vector>

#include "support/immortal.hpp"

namespace unstick::driver::exit_handlers {
namespace {

struct Notice {
  std::function<void()> give;
  const Notice* earlier;
};

struct Handler {
  void (*function)(void*);
  void* argument;
  void* library;
};

/// Only the thread that exits touches the list.
struct PutOff {
  std::vector<Handler> handlers;
  bool is_due = false;
  std::atomic<bool> any = false;
};

std::atomic<const Notice*> notices = nullptr;
thread_local bool is_unloading = false;

void give_notices() {
  for (const Notice* each = notices; each != nullptr; each = each->earlier) each->give();
}

void run_or_put_off(void* registered) {
  const std::unique_ptr<Handler> handler(static_cast<Handler*>(registered));
  if (is_unloading) return handler->function(handler->argument);
  // The notices wait for the background worker, which may be retiring this very instance. It unloads none
  // from now on, but may have just begun to.
  auto& put_off = immortal<PutOff>();
  put_off.any = true;
  give_notices();
  if (Dl_info found; handler->library != nullptr && dladdr(handler->library, &found) == 0) return;
  if (put_off.is_due) return handler->function(handler->argument);
  put_off.handlers.push_back(*handler);
}

}  // namespace

void mark_first_instance() {
  std::atexit([] {
    auto& put_off = immortal<PutOff>();
    put_off.is_due = true;
    for (const Handler each : put_off.handlers) each.function(each.argument);
  });
}

int add(void (*handler)(void*), void* argument, void* library) {
  return abi::__cxa_atexit(run_or_put_off, new Handler{handler, argument, library}, library);
}

void call_before(std::function<void()> notice) {
  auto* added = new Notice{std::move(notice), notices};
  while (!notices.compare_exchange_weak(added->earlier, added)) {
  }
  std::atexit(give_notices);
}

bool unloading(FunctionRef<bool()> unload) {
  if (immortal<PutOff>().any) return false;
  is_unloading = true;
  const bool is_unloaded = unload();
  is_unloading = false;
  return is_unloaded;
}

}  // namespace unstick::driver::exit_handlers
