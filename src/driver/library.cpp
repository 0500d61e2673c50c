#include "driver/library.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <unordered_map>

#include "driver/errors.hpp"
#include "driver/locate.hpp"
#include "support/bytes.hpp"
#include "support/keep_first.hpp"

namespace unstick::driver::library {
namespace {

struct Installed {
  void* handle = nullptr;
  std::string path;
  struct stat identity {};
  std::unordered_map<std::string_view, uintptr_t> offsets;
};

std::atomic<const Installed*> installed = nullptr;
std::atomic<bool> opened_by_shim = false;
std::atomic<bool> used_directly = false;

[[noreturn]] void fail_with_errno(const char* doing) {
  throw Failure(CUDA_ERROR_OPERATING_SYSTEM,
                fmt::format("can't {}: {}", doing, std::generic_category().message(errno)));
}

bool is_a_shim(void* handle) { return dlsym(handle, "unstick_shim") != nullptr; }

void* publish(std::unique_ptr<Installed> found, std::span<const char* const> symbols) {
  const uintptr_t base = base_of(found->handle);
  for (const char* symbol : symbols) {
    if (const uintptr_t address = address_of(dlsym(found->handle, symbol)))
      found->offsets.emplace(symbol, address - base);
  }
  dlerror();  // The program's next dlerror() is not to see a missing symbol.
  return keep_first(installed, std::move(found)).handle;
}

Descriptor open_again() {
  const struct stat& identity = installed.load()->identity;
  Descriptor file(open(installed.load()->path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat now {};
  if (!file || fstat(file.get(), &now) != 0) fail_with_errno("open the driver library again");
  if (now.st_size != identity.st_size || now.st_mtime != identity.st_mtime)
    throw Failure(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
                  "the driver library was replaced after the program started");
  return file;
}

std::string path_of(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

/// Nearly all of a copy is constant data. Mapped from the installed file instead, that data costs no memory.
void share_constants(const Copy& copy, const Descriptor& original) {
  const auto page = static_cast<size_t>(getpagesize());
  for (const Segment& each : segments_of(copy.handle)) {
    const size_t skipped = round_up(each.start, page) - each.start;
    if (each.flags != PF_R || each.offset == 0 || each.size < skipped + page) continue;
    const size_t size = (each.size - skipped) / page * page;
    const off_t offset = each.offset + static_cast<off_t>(skipped);
    if (mmap(as_pointer(each.start + skipped), size, PROT_READ, MAP_PRIVATE | MAP_FIXED, original.get(),
             offset) != MAP_FAILED)
      fallocate(copy.file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                static_cast<off_t>(size));
  }
}

}  // namespace

void* load(std::span<const char* const> symbols) {
  std::string refusal;
  for (const std::string& path : driver_candidates()) {
    auto found = std::make_unique<Installed>();
    if (stat(path.c_str(), &found->identity) != 0) continue;
    void* loaded = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
    if (loaded != nullptr && is_a_shim(loaded)) continue;
    if (!opened_by_shim.exchange(true) && loaded != nullptr) used_directly = true;
    found->handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (found->handle == nullptr) {
      refusal = dlerror();
    } else if (!is_a_shim(found->handle)) {
      found->path = std::filesystem::absolute(path);
      return publish(std::move(found), symbols);
    }
  }
  throw Failure(CUDA_ERROR_NO_DEVICE,
                refusal.empty()
                    ? "no NVIDIA driver: libcuda.so.1 is not on the library path; install the driver, "
                      "or add its directory to LD_LIBRARY_PATH"
                    : "can't load the NVIDIA driver: " + refusal);
}

uintptr_t offset_of(std::string_view symbol) {
  const auto& offsets = installed.load()->offsets;
  const auto found = offsets.find(symbol);
  return found != offsets.end() ? found->second : 0;
}

bool is_also_used_directly() { return used_directly; }

bool came_first() {
  void* named = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const bool is_driver = named == nullptr || !is_a_shim(named);
  dlerror();
  return is_driver;
}

std::optional<std::string> other_file_with(const void* function) {
  Dl_info found{};
  Dl_info own{};
  if (dladdr(function, &found) == 0) return "code in no file";
  dladdr(&installed, &own);
  if (found.dli_fbase == own.dli_fbase || address_of(found.dli_fbase) == base_of(installed.load()->handle))
    return std::nullopt;
  return found.dli_fname;
}

Copy load_copy() {
  const Descriptor original = open_again();
  Copy copy{nullptr, Descriptor(memfd_create("unstick-driver", MFD_CLOEXEC))};
  if (!copy.file) fail_with_errno("make a file for a copy of the driver");
  const off_t size = installed.load()->identity.st_size;
  for (off_t done = 0; done < size;) {
    if (TEMP_FAILURE_RETRY(sendfile(copy.file.get(), original.get(), &done, size - done)) <= 0)
      fail_with_errno("copy the driver library");
  }
  copy.handle = dlopen(path_of(copy.file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (copy.handle == nullptr)
    throw Failure(CUDA_ERROR_OPERATING_SYSTEM, fmt::format("can't load a copy of the driver: {}", dlerror()));
  share_constants(copy, original);
  return copy;
}

bool unload(const Copy& copy) {
  dlclose(copy.handle);
  return dlopen(path_of(copy.file).c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr;
}

// Another thread may have loaded the library, under a lock of the loader's that TSan can't see.
__attribute__((no_sanitize("thread"))) uintptr_t base_of(void* handle) {
  return static_cast<const link_map*>(handle)->l_addr;
}

std::vector<Segment> segments_of(void* handle) {
  const uintptr_t base = base_of(handle);
  const auto* header = as_pointer<const Elf64_Ehdr*>(base);
  std::vector<Segment> segments;
  for (const Elf64_Phdr& each :
       std::span(as_pointer<const Elf64_Phdr*>(base + header->e_phoff), header->e_phnum)) {
    if (each.p_type == PT_LOAD)
      segments.push_back(
          {base + each.p_vaddr, each.p_filesz, static_cast<off_t>(each.p_offset), each.p_flags});
  }
  return segments;
}

}  // namespace unstick::driver::library
