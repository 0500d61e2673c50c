#include "driver/libc_hooks.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "driver/api.hpp"
#include "driver/environment.hpp"
#include "driver/exit_handlers.hpp"
#include "driver/imports.hpp"
#include "driver/reservation.hpp"
#include "driver/socket.hpp"
#include "support/immortal.hpp"

namespace unstick::driver::libc_hooks {
namespace {

/// A hook knows its instance by the place for which it was compiled.
struct Places {
  static constexpr size_t count = 6;

  Places() {
    const auto unlock = [] {
      for (InstanceResources& each : immortal<Places>().resources) each.unlock();
    };
    pthread_atfork(
        [] {
          for (InstanceResources& each : immortal<Places>().resources) each.lock();
        },
        unlock, unlock);
  }

  std::array<InstanceResources, count> resources;
  std::array<std::atomic<bool>, count> is_taken{};
};

void* map(InstanceResources* own, void* start, size_t size, int protection, int flags, int file,
          off_t offset) {
  if (reservation::is_being_repeated({address_of(start), size})) return start;
  if (reservation::must_stay_accessible({address_of(start), size}, protection)) return start;
  void* made = mmap(start, size, protection, flags, file, offset);
  if (own != nullptr && made != MAP_FAILED && (flags & MAP_FIXED) == 0)
    own->add_mapping({address_of(made), size});
  return made;
}

int unmap(InstanceResources* own, void* start, size_t size) {
  const Range range{address_of(start), size};
  if (reservation::overlaps_any(range)) return 0;
  if (own != nullptr && own->is_retiring()) {
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
    return mmap(start, size, PROT_NONE, flags, -1, 0) != MAP_FAILED ? 0 : -1;
  }
  if (own != nullptr) own->remove_mapping(range);
  return munmap(start, size);
}

void* remap(InstanceResources& own, void* start, size_t size, size_t new_size, int flags, void* wanted) {
  own.remove_mapping({address_of(start), size});
  void* moved = mremap(start, size, new_size, flags, wanted);
  if ((flags & MREMAP_FIXED) == 0)
    own.add_mapping(moved != MAP_FAILED ? Range{address_of(moved), new_size}
                                        : Range{address_of(start), size});
  return moved;
}

void* resize(InstanceResources& own, void* block, size_t size) {
  own.remove_block(block);
  void* resized = std::realloc(block, size);
  own.add_block(resized != nullptr || size == 0 ? resized : block);
  return resized;
}

/// `getdelim` may resize the caller's block.
ssize_t read_line(InstanceResources& own, char** line, size_t* size, int delimiter, FILE* file) {
  own.remove_block(*line);
  return getdelim(line, size, delimiter, file);
}

int make_pipe(InstanceResources& own, int* ends, int flags) {
  if (pipe2(ends, flags) != 0) return -1;
  own.add_descriptor(ends[0]);
  own.add_descriptor(ends[1]);
  return 0;
}

int control(InstanceResources& own, int descriptor, int command, void* argument) {
  const int result = fcntl(descriptor, command, argument);
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? own.add_descriptor(result) : result;
}

int start_thread(InstanceResources& own, pthread_t* thread, const pthread_attr_t* attributes,
                 void* (*body)(void*), void* argument) {
  const int error = pthread_create(thread, attributes, body, argument);
  int state = PTHREAD_CREATE_JOINABLE;
  if (attributes != nullptr) pthread_attr_getdetachstate(attributes, &state);
  if (error == 0 && state == PTHREAD_CREATE_JOINABLE) own.add_thread(*thread);
  return error;
}

/// The driver looks up some functions when it runs, in case the C library is too old to have them.
void* looked_up(const std::vector<Import>& imports, const char* name, void* found) {
  for (const Import& each : imports) {
    if (found != nullptr && each.name == name) return each.replacement;
  }
  return found;
}

template <size_t place>
InstanceResources& own() {
  return immortal<Places>().resources[place];
}

// Optional arguments are passed on whether or not they were given, which is harmless on x86-64.
// clang-format off
template <size_t p>
std::vector<Import> watching() {
  const auto open_file = +[](const char* path, int flags, mode_t mode) { return own<p>().add_descriptor(open(path, flags, mode)); };
  const auto map_pages = +[](void* at, size_t size, int access, int flags, int file, off_t offset) { return map(&own<p>(), at, size, access, flags, file, offset); };
  return {
    {"malloc", +[](size_t size) { return own<p>().add_block(std::malloc(size)); }},
    {"calloc", +[](size_t count, size_t size) { return own<p>().add_block(std::calloc(count, size)); }},
    {"memalign", +[](size_t alignment, size_t size) { return own<p>().add_block(memalign(alignment, size)); }},
    {"strdup", +[](const char* text) { return own<p>().add_block(strdup(text)); }},
    {"realloc", +[](void* block, size_t size) { return resize(own<p>(), block, size); }},
    {"free", +[](void* block) { own<p>().free_block(block); }},
    {"__getdelim", +[](char** line, size_t* size, int end, FILE* file) { return read_line(own<p>(), line, size, end, file); }},
    {"open", open_file},
    {"open64", open_file},
    {"socket", +[](int domain, int type, int protocol) { return own<p>().add_descriptor(socket(domain, type, protocol)); }},
    {"eventfd", +[](unsigned count, int flags) { return own<p>().add_descriptor(eventfd(count, flags)); }},
    {"pipe", +[](int* ends) { return make_pipe(own<p>(), ends, 0); }},
    {"pipe2", +[](int* ends, int flags) { return make_pipe(own<p>(), ends, flags); }},
    {"dup", +[](int file) { return own<p>().add_descriptor(dup(file)); }},
    {"fcntl", +[](int file, int command, void* argument) { return control(own<p>(), file, command, argument); }},
    {"close", +[](int file) { return own<p>().remove_descriptor(file), close(file); }},
    {"mmap", map_pages},
    {"mmap64", map_pages},
    {"munmap", +[](void* at, size_t size) { return unmap(&own<p>(), at, size); }},
    {"mremap", +[](void* at, size_t size, size_t new_size, int flags, void* to) { return remap(own<p>(), at, size, new_size, flags, to); }},
    {"pthread_create", +[](pthread_t* thread, const pthread_attr_t* how, void* (*body)(void*), void* argument) { return start_thread(own<p>(), thread, how, body, argument); }},
    {"pthread_join", +[](pthread_t thread, void** result) { return own<p>().remove_thread(thread) ? pthread_join(thread, result) : 0; }},
    {"pthread_key_create", +[](pthread_key_t* key, void (*end)(void*)) { return own<p>().create_key(key, end); }},
    {"getenv", environment::get}, {"secure_getenv", environment::get_securely},
    {"dlsym", +[](void* in, const char* name) { return looked_up(watching<p>(), name, dlsym(in, name)); }},
    {"dlvsym", +[](void* in, const char* name, const char* version) { return looked_up(watching<p>(), name, dlvsym(in, name, version)); }},
    {"pthread_key_delete", +[](pthread_key_t key) { return own<p>().delete_key(key); }},
  };
}

std::vector<Import> not_watching() {
  const auto map_pages = +[](void* at, size_t size, int access, int flags, int file, off_t offset) { return map(nullptr, at, size, access, flags, file, offset); };
  return {
    {"malloc", std::malloc}, {"calloc", std::calloc}, {"memalign", memalign}, {"strdup", strdup},
    {"realloc", std::realloc}, {"free", std::free}, {"__getdelim", getdelim},
    {"open", open}, {"open64", open}, {"socket", socket}, {"eventfd", eventfd}, {"pipe", pipe}, {"pipe2", pipe2},
    {"dup", dup}, {"fcntl", fcntl}, {"close", close},
    {"mmap", map_pages}, {"mmap64", map_pages}, {"mremap", mremap},
    {"munmap", +[](void* at, size_t size) { return unmap(nullptr, at, size); }},
    {"mprotect", +[](void* at, size_t size, int access) { return reservation::must_stay_accessible({address_of(at), size}, access) ? 0 : mprotect(at, size, access); }},
    {"pthread_create", pthread_create}, {"pthread_join", pthread_join},
    {"pthread_key_create", pthread_key_create}, {"pthread_key_delete", pthread_key_delete},
    {"getenv", environment::get}, {"secure_getenv", environment::get_securely},
    {"dlsym", dlsym}, {"dlvsym", dlvsym}, {"bind", bind_socket},
    {"fopen", reservation::open_file}, {"fopen64", reservation::open_file}, {"__cxa_atexit", exit_handlers::add},
  };
}
// clang-format on

constexpr std::array watchers{watching<0>, watching<1>, watching<2>, watching<3>, watching<4>, watching<5>};
static_assert(watchers.size() == Places::count);

}  // namespace

InstanceResources* attach(void* library) {
  auto& places = immortal<Places>();
  rebind(library, not_watching());
  for (size_t place = 0; place < Places::count; ++place) {
    if (places.is_taken[place].exchange(true)) continue;
    rebind(library, watchers[place]());
    return &places.resources[place];
  }
  return nullptr;
}

void detach(void* library, InstanceResources& resources) {
  if (library != nullptr) rebind(library, not_watching());
  resources.forget();
  auto& places = immortal<Places>();
  places.is_taken[&resources - places.resources.data()] = false;
}

}  // namespace unstick::driver::libc_hooks
