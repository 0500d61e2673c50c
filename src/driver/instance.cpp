#include "driver/instance.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <deque>
#include <filesystem>
#include <span>
#include <system_error>

#include "driver/call.hpp"
#include "driver/imports.hpp"
#include "driver/locate.hpp"
#include "driver/reservation.hpp"
#include "support/immortal.hpp"

namespace unstick::driver {
namespace {

struct Loaded {
  std::string path;
  struct stat identity {};
  bool used_directly = false;
  std::deque<Instance> instances;
};

[[noreturn]] void fail_with_errno(const char* doing) {
  throw Failure(CUDA_ERROR_OPERATING_SYSTEM,
                fmt::format("can't {}: {}", doing, std::generic_category().message(errno)));
}

/// The loader never maps one file twice, so each instance needs a file of its own.
Descriptor copy_of_driver() {
  const Loaded& loaded = immortal<Loaded>();
  const Descriptor original(open(loaded.path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat now {};
  if (!original || fstat(original.get(), &now) != 0) fail_with_errno("open the driver library again");
  if (now.st_size != loaded.identity.st_size || now.st_mtime != loaded.identity.st_mtime) {
    throw Failure(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
                  "the driver library was replaced after the program started");
  }
  Descriptor copy(memfd_create("unstick-driver", MFD_CLOEXEC));
  if (!copy) fail_with_errno("make a file for a copy of the driver");
  for (off_t done = 0; done < now.st_size;) {
    if (TEMP_FAILURE_RETRY(sendfile(copy.get(), original.get(), &done, now.st_size - done)) <= 0) {
      fail_with_errno("copy the driver library");
    }
  }
  return copy;
}

void* map(void* start, size_t size, int protection, int flags, int file, off_t offset) {
  return reservation::is_being_repeated({address_of(start), size})
             ? start
             : mmap(start, size, protection, flags, file, offset);
}

int unmap(void* start, size_t size) {
  return reservation::overlaps_any({address_of(start), size}) ? 0 : munmap(start, size);
}

bool is_a_shim(void* library) { return dlsym(library, "unstick_shim") != nullptr; }

}  // namespace

Instance::Instance(void* library, Descriptor copy) : library_(library), copy_(std::move(copy)) {
  link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  base_ = map->l_addr;
  const auto find_code = [](dl_phdr_info* object, size_t, void* instance) {
    auto& self = *static_cast<Instance*>(instance);
    if (object->dlpi_addr != self.base_) return 0;
    for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
      self.code_begin_ = self.base_ + segment.p_vaddr;
      self.code_end_ = self.code_begin_ + segment.p_memsz;
    }
    return 1;
  };
  dl_iterate_phdr(find_code, this);
}

void Instance::share_addresses() const {
  const std::array<Import, 5> imports{{{"mmap", map},
                                       {"mmap64", map},
                                       {"munmap", unmap},
                                       {"fopen", reservation::open_file},
                                       {"fopen64", reservation::open_file}}};
  rebind(library_, imports);
}

uintptr_t Instance::offset_of(const char* symbol) const {
  const uintptr_t address = address_of(dlsym(library_, symbol));
  if (address == 0) dlerror();  // The program's next dlerror() is not to see this.
  return address == 0 ? 0 : address - base_;
}

void load_first() {
  auto& loaded = immortal<Loaded>();
  std::string refusal;
  for (const std::string& path : driver_candidates()) {
    if (stat(path.c_str(), &loaded.identity) != 0) continue;
    loaded.used_directly = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      refusal = dlerror();
    } else if (!is_a_shim(library)) {
      dlerror();
      loaded.path = std::filesystem::absolute(path);
      detail::first = &loaded.instances.emplace_back(library, Descriptor());
      detail::current = detail::first;
      return;
    }
  }
  throw Failure(CUDA_ERROR_NO_DEVICE,
                refusal.empty()
                    ? "no NVIDIA driver: libcuda.so.1 is not on the library path; install the driver, "
                      "or add its directory to LD_LIBRARY_PATH"
                    : "can't load the NVIDIA driver: " + refusal);
}

const Instance& load_fresh() {
  Descriptor copy = copy_of_driver();
  void* library = dlopen(fmt::format("/proc/self/fd/{}", copy.get()).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Failure(CUDA_ERROR_OPERATING_SYSTEM, fmt::format("can't load a copy of the driver: {}", dlerror()));
  }
  const Instance& instance = immortal<Loaded>().instances.emplace_back(library, std::move(copy));
  first().share_addresses();
  instance.share_addresses();
  DRIVER(cuInit).in(instance).or_throw(0);
  return instance;
}

void make_current(const Instance& instance) {
  detail::current = &instance;
  ++detail::generation;
}

bool is_also_used_directly() { return immortal<Loaded>().used_directly; }

}  // namespace unstick::driver
