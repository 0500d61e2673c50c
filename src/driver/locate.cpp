#include "driver/locate.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "driver/api.hpp"
#include "support/bytes.hpp"
#include "support/files.hpp"

namespace unstick::driver {
namespace {

constexpr std::string_view soname = "libcuda.so.1";

using Directories = std::vector<std::string>;

/// Where the loader looks on behalf of one object: its run paths and LD_LIBRARY_PATH, then the system's.
Directories directories_of(link_map* object) {
  Dl_serinfo size{};
  if (dlinfo(object, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> storage(size.dls_size / sizeof size + 1, size);
  if (dlinfo(object, RTLD_DI_SERINFO, storage.data()) != 0) return {};
  const Dl_serpath* paths = storage.front().dls_serpath;
  Directories directories;
  for (unsigned i = 0; i < size.dls_cnt; ++i) directories.emplace_back(paths[i].dls_name);
  return directories;
}

// Another thread may have loaded an object, under a lock of the loader's that TSan can't see.
__attribute__((no_sanitize("thread"))) bool links_to_driver(const link_map& object) {
  const char* names = nullptr;
  for (const Elf64_Dyn* each = object.l_ld; each != nullptr && each->d_tag != DT_NULL; ++each) {
    // The loader relocates the entry only if the table is writable.
    const uint64_t address = each->d_un.d_ptr;
    if (each->d_tag == DT_STRTAB)
      names = as_pointer<const char*>(address < object.l_addr ? object.l_addr + address : address);
  }
  for (const Elf64_Dyn* each = object.l_ld; names != nullptr && each->d_tag != DT_NULL; ++each) {
    if (each->d_tag != DT_NEEDED) continue;
    std::string name;
    for (const char* letter = names + each->d_un.d_val; *letter != '\0'; ++letter) name += char{*letter};
    if (name == soname) return true;
  }
  return false;
}

struct Seeker {
  bool links_to_driver;
  Directories directories;
};

struct Seekers {
  link_map* program;
  std::vector<Seeker> all = {};
};

__attribute__((no_sanitize("thread"))) int list_seekers(dl_phdr_info*, size_t, void* opaque) {
  auto& seekers = *static_cast<Seekers*>(opaque);
  for (link_map* each = seekers.program; each != nullptr; each = each->l_next)
    seekers.all.push_back({links_to_driver(*each), directories_of(each)});
  return 1;
}

/// The loaded objects, with the one for which the loader would have found the driver first.
std::vector<Seeker> loaded_seekers() {
  Seekers seekers{static_cast<link_map*>(dlopen(nullptr, RTLD_LAZY))};
  // The loader's list stays as it is during the callback.
  dl_iterate_phdr(list_seekers, &seekers);
  std::stable_partition(seekers.all.begin(), seekers.all.end(),
                        [](const Seeker& each) { return each.links_to_driver; });
  return std::move(seekers.all);
}

std::vector<std::string> paths_in_loader_cache() {
  struct Entry {
    uint32_t flags, name, path, os_version;
    uint64_t hardware;
  };
  constexpr size_t count_offset = 20;
  constexpr size_t header_size = 48;
  constexpr uint32_t x86_64_glibc = 0x303;

  const std::string file = read_file("/etc/ld.so.cache");
  const size_t start = file.find("glibc-ld.so.cache1.1");
  if (start == std::string::npos) return {};
  const std::string_view cache = std::string_view(file).substr(start);
  std::vector<std::string> paths;
  for (size_t i = 0; i < read_at<uint32_t>(cache, count_offset); ++i) {
    const auto entry = read_at<Entry>(cache, header_size + i * sizeof(Entry));
    if (entry.flags == x86_64_glibc && string_at(cache, entry.name) == soname) {
      paths.emplace_back(string_at(cache, entry.path));
    }
  }
  return paths;
}

bool is_system_directory(std::string_view directory) {
  if (directory.starts_with("/usr/")) directory.remove_prefix(4);
  return directory == "/lib" || directory == "/lib64" || directory == "/lib/x86_64-linux-gnu";
}

}  // namespace

std::vector<std::string> driver_candidates() {
  std::vector<std::string> paths;
  const auto add = [&](const std::string& path) {
    if (std::find(paths.begin(), paths.end(), path) == paths.end()) paths.push_back(path);
  };
  const auto add_directory = [&](const std::string& directory) {
    add(directory + "/" + std::string(soname));
  };

  const std::vector<Seeker> seekers = loaded_seekers();
  const Directories& first = seekers.front().directories;
  const auto system = std::find_if_not(first.rbegin(), first.rend(), is_system_directory).base();
  std::for_each(first.begin(), system, add_directory);
  for (const std::string& each : paths_in_loader_cache()) add(each);
  // Any object may have asked for the driver by dlopen, as the CUDA runtime does.
  for (const Seeker& each : seekers)
    std::for_each(each.directories.begin(), each.directories.end(), add_directory);
  return paths;
}

}  // namespace unstick::driver
