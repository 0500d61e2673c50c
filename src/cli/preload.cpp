#include "cli/preload.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>

#include "cli/failure.hpp"

namespace unstick::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array libraries{"libunstick-shim.so", "libunstick-alias.so"};

std::string value_of(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// Puts `entry` first in a list that colons divide, unless it is there already.
void prepend(const char* variable, const std::string& entry) {
  const std::string list = value_of(variable);
  if ((':' + list + ':').find(':' + entry + ':') != std::string::npos) return;
  // No colon at the end: to the loader an empty entry means the current directory.
  setenv(variable, (list.empty() ? entry : entry + ':' + list).c_str(), 1);
}

/// LD_PRELOAD without the libraries of any outer `unstick run`, each entry after a colon.
std::string other_preloads() {
  std::string list = value_of("LD_PRELOAD");
  std::replace(list.begin(), list.end(), ' ', ':');
  std::istringstream entries(list);
  std::string others;
  for (std::string entry; std::getline(entries, entry, ':');) {
    const bool ours = std::count(libraries.begin(), libraries.end(), fs::path(entry).filename()) > 0;
    if (!ours && !entry.empty()) others += ':' + entry;
  }
  return others;
}

fs::path library_directory() {
  fs::path directory = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/unstick";
  for (const char* library : {libraries[0], libraries[1], "../libunstick.so.1"}) {
    const std::string path = (directory / library).lexically_normal();
    // The loader would only warn, and run the command unprotected.
    if (access(path.c_str(), R_OK) != 0) throw Failure("can't read '" + path + "'; install unstick again");
  }
  return directory;
}

}  // namespace

bool stop_preloading_shim() {
  const std::string others = other_preloads();
  const bool had_it = value_of("LD_PRELOAD").find(libraries[0]) != std::string::npos;
  setenv("LD_PRELOAD", others.c_str(), 1);
  return had_it;
}

void preload_shim() {
  // Neither list has a way to quote. LD_PRELOAD splits at colons and spaces, LD_LIBRARY_PATH at colons
  // and semicolons.
  const std::string directory = library_directory();
  const bool has_space = directory.find(' ') != std::string::npos;
  if (const size_t at = directory.find_first_of(has_space ? ":;" : ":"); at != std::string::npos) {
    throw Failure("can't preload from '" + directory + "': move unstick to a path with no '" + directory[at] +
                  "' in it");
  }
  if (has_space) prepend("LD_LIBRARY_PATH", directory);
  const std::string prefix = has_space ? "" : directory + '/';
  setenv("LD_PRELOAD", (prefix + libraries[0] + ':' + prefix + libraries[1] + other_preloads()).c_str(), 1);

  // A program built with AddressSanitizer would refuse to start with a library ahead of that runtime.
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

}  // namespace unstick::cli
