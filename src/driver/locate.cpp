#include "driver/locate.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "support/bytes.hpp"
#include "support/files.hpp"

namespace unstick::driver {
namespace {

constexpr std::string_view soname = "libcuda.so.1";

/// The program's run paths and LD_LIBRARY_PATH, then the system's directories.
std::vector<std::string> search_directories() {
  void* program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo size{};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> storage(size.dls_size / sizeof size + 1, size);
  if (dlinfo(program, RTLD_DI_SERINFO, storage.data()) != 0) return {};
  const Dl_serpath* paths = storage.front().dls_serpath;
  std::vector<std::string> directories;
  for (unsigned i = 0; i < size.dls_cnt; ++i) directories.emplace_back(paths[i].dls_name);
  return directories;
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
  std::vector<std::string> paths = search_directories();
  const auto system = std::find_if_not(paths.rbegin(), paths.rend(), is_system_directory).base();
  for (std::string& path : paths) path.append("/").append(soname);
  const std::vector<std::string> cached = paths_in_loader_cache();
  paths.insert(system, cached.begin(), cached.end());
  return paths;
}

}  // namespace unstick::driver
