// Preloaded into the command and its children, to set up what the variable SCRIPT names.

#include <cuda.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string_view>

#include "board/board.hpp"

namespace {

namespace board = sim::board;

int clock_speed = 1;

void script_driver(std::string_view script) {
  if (script == "no_device") board::fail_next("cuInit", CUDA_ERROR_NO_DEVICE);
  if (script == "stub") board::fail_next("cuInit", CUDA_ERROR_STUB_LIBRARY);
  if (script == "mismatch") board::fail_next("cuInit", CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
  if (script == "first_is_busy") board::fail_next("cuDevicePrimaryCtxRetain", CUDA_ERROR_DEVICE_UNAVAILABLE);
  if (script == "no_room") board::fail_next("cuDevicePrimaryCtxRetain", CUDA_ERROR_OUT_OF_MEMORY, 2);
}

void script_child(std::string_view script) {
  if (FILE* children = std::fopen("children", "a")) {
    std::fprintf(children, "%d\n", getpid());
    std::fclose(children);
  }
  if (script == "decline") setenv("UNSTICK_MAX_RECOVERIES", "0", 1);
  if (script == "leave") _exit(0);
  if (script == "hang") sleep(30);
  if (script == "crash") {
    std::fputs("last words\n", stderr);
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::raise(SIGSEGV);
  }
}

[[gnu::constructor]] void start(int count, char** arguments) {
  const char* variable = std::getenv("SCRIPT");
  const std::string_view script = variable != nullptr ? variable : "";
  script_driver(script);
  if (count > 1 && std::string_view(arguments[1]) == "doctor-trial") {
    script_child(script);
  } else if (script == "hang") {
    clock_speed = 200;
  }
}

}  // namespace

/// With a fast clock the doctor runs out of patience in a fraction of a second.
extern "C" int clock_gettime(clockid_t clock, timespec* now) noexcept {
  if (syscall(SYS_clock_gettime, clock, now) != 0) return -1;
  constexpr long second = 1'000'000'000;
  const long nanoseconds = now->tv_nsec * clock_speed;
  *now = {now->tv_sec * clock_speed + nanoseconds / second, nanoseconds % second};
  return 0;
}
