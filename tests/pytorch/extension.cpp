// An extension whose constructor runs a test's Python, with the loader's lock held.

#include <unistd.h>

#include <cstdlib>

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
