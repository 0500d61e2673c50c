// Preloaded, to stand in for the driver's core dumps: when one is asked for, it is a copy of the file DUMP.

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

namespace {

void write_dump() { std::filesystem::copy(std::getenv("DUMP"), std::getenv("CUDA_COREDUMP_FILE")); }

[[gnu::constructor]] void start() {
  if (std::getenv("DUMP") == nullptr) return;
  if (std::getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") != nullptr) write_dump();
  if (std::getenv("CUDA_ENABLE_USER_TRIGGERED_COREDUMP") == nullptr) return;
  mkfifo(std::getenv("CUDA_COREDUMP_PIPE"), S_IRUSR | S_IWUSR);
  std::thread([] {
    std::ifstream(std::getenv("CUDA_COREDUMP_PIPE")).get();
    write_dump();
    std::abort();
  }).detach();
}

}  // namespace
