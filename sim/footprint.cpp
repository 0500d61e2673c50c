#include "footprint.hpp"

#include <cxxabi.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "queue.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

// The C++ library's own operators would call malloc through its imports, and not through this copy's as
// the real driver does. The version script keeps these private.
void* operator new(size_t size) {
  if (void* block = std::malloc(size)) return block;
  throw std::bad_alloc();
}
void* operator new[](size_t size) { return operator new(size); }
void operator delete[](void* block) noexcept { std::free(block); }
void operator delete[](void* block, size_t) noexcept { std::free(block); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t) noexcept { std::free(block); }

extern "C" [[gnu::visibility("hidden")]] void* this_copy asm("__dso_handle");

namespace sim {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr size_t address_space = size_t{64} << 20;
#else
constexpr size_t address_space = size_t{4} << 30;
#endif

struct Footprint {
  std::array<int, 2> pipe{};
  std::array<pollfd, 2> watched{};
  int idle_milliseconds = -1;
  pthread_key_t key{};
  pthread_t thread{};
  std::array<void*, 3> blocks{};
};

/// Can't be cancelled, since it holds the copy's lock and runs the program's code.
void serve() {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  auto& taken = immortal<Footprint>();
  eventfd_t wakes = 0;
  eventfd_read(taken.watched[1].fd, &wakes);
  locked([&] {
    const auto left = finish_ripe_work();
    taken.idle_milliseconds = left ? std::chrono::ceil<std::chrono::milliseconds>(*left).count() : -1;
  });
  pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
}

// It has no variables of its own: ASan would leave their stack poisoned when the thread is cancelled.
void* watch(void* taken) {
  for (;; serve())
    ::poll(static_cast<Footprint*>(taken)->watched.data(), 2,
           static_cast<Footprint*>(taken)->idle_milliseconds);
}

void succeeded(bool condition) { require(condition, CUDA_ERROR_OPERATING_SYSTEM); }

}  // namespace

void take_footprint() {
  auto& taken = immortal<Footprint>();
  succeeded(pipe(taken.pipe.data()) == 0);
  for (const int end : taken.pipe) fcntl(end, F_SETFD, FD_CLOEXEC);
  taken.watched = {{{taken.pipe[0], POLLIN, 0}, {eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), POLLIN, 0}}};
  succeeded(taken.watched[1].fd >= 0);
  succeeded(mmap(nullptr, address_space, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) !=
            MAP_FAILED);
  taken.blocks = {std::calloc(1, 1 << 20), std::realloc(std::malloc(16), 32 << 10), strdup("simulated")};
  succeeded(pthread_key_create(&taken.key, [](void* value) { std::free(value); }) == 0);
  // Not `atexit`: TSan's own forgets which library the handler is in.
  succeeded(abi::__cxa_atexit([](void*) {}, nullptr, &this_copy) == 0);
  succeeded(pthread_create(&taken.thread, nullptr, watch, &taken) == 0);
  pthread_setname_np(taken.thread, "cuda-EvtHandlr");
}

void wake_own_thread() { eventfd_write(immortal<Footprint>().watched[1].fd, 1); }

void mark_thread() {
  const pthread_key_t key = immortal<Footprint>().key;
  if (pthread_getspecific(key) != nullptr) return;
  void* block = std::malloc(64);
  pthread_setspecific(key, block);
#ifdef __SANITIZE_ADDRESS__
  // If the process exits while this copy is being shut down, nothing frees the block.
  __lsan_ignore_object(block);
#endif
}

}  // namespace sim
