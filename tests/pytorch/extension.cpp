// An extension whose constructor runs a test's Python, with the loader's lock held, and whose functions take
// a lock of its own.

#include <unistd.h>

#include <cstdlib>
#include <mutex>

extern "C" {
int ensure_lock() asm("PyGILState_Ensure");
void release_lock(int before) asm("PyGILState_Release");
int run_text(const char* text) asm("PyRun_SimpleString");
}

[[gnu::constructor]] static void at_load() {
  const int before = ensure_lock();
  if (run_text("at_load()") != 0) _exit(EXIT_FAILURE);
  release_lock(before);
}

static std::mutex own_lock;

extern "C" void take_lock() { const std::lock_guard lock(own_lock); }

using Launch = int (*)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                       void**, void**);

/// `wait` may be null.
extern "C" int launch_under_lock(Launch launch, void* kernel, void** arguments, int (*wait)()) {
  const std::lock_guard lock(own_lock);
  const int result = launch(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
  return result != 0 || wait == nullptr ? result : wait();
}
