// Under `--drill 1`: a process must hold no more after its last drill than after its tenth. SOAK_DRILLS is
// the number of drills.

#include <dirent.h>
#include <unistd.h>

#include "objects.hpp"

namespace {

/// By then the allocators and caches of the process have reached their size.
constexpr int baseline_drill = 10;

long long open_descriptors() {
  DIR* directory = opendir("/proc/self/fd");
  EXPECT_NE(directory, nullptr) << "could not list /proc/self/fd";
  long long found = 0;
  while (const dirent* entry = readdir(directory)) found += entry->d_name[0] != '.';
  closedir(directory);
  return found;
}

long long status_field(std::string_view name) {
  std::FILE* status = std::fopen("/proc/self/status", "r");
  EXPECT_NE(status, nullptr) << "could not read /proc/self/status";
  long long value = -1;
  for (char line[256]; std::fgets(line, sizeof(line), status) != nullptr;) {
    if (std::string_view(line).starts_with(name)) value = std::atoll(line + name.size());
  }
  std::fclose(status);
  EXPECT_GE(value, 0) << "the process's status has no " << name.data();
  return value;
}

struct Sample {
  long long descriptors, threads, address_space_kib, resident_kib, gpu_free_kib;
};

Sample sample_after(int drill) {
  sleep(2);  // The last instance is retired in the background.
  size_t available = 0, total = 0;
  OK(cudaMemGetInfo(&available, &total));
  const Sample sample{open_descriptors(), status_field("Threads:"), status_field("VmSize:"),
                      status_field("VmRSS:"), static_cast<long long>(available >> 10)};
  std::printf(
      "after drill %d: %lld descriptors, %lld threads, %lld KiB of address space, %lld KiB resident, "
      "%lld KiB of GPU memory free\n",
      drill, sample.descriptors, sample.threads, sample.address_space_kib, sample.resident_kib,
      sample.gpu_free_kib);
  return sample;
}

bool is_within(long long growth, long long allowed, const char* what) {
  if (growth > allowed) std::printf("grew by %lld, with %lld allowed: %s\n", growth, allowed, what);
  return growth <= allowed;
}

/// Names everything that grew, and not just the first.
bool is_steady(const Sample& first, const Sample& last, int drills) {
  bool steady = is_within(last.descriptors - first.descriptors, 0, "descriptors");
  steady &= is_within(last.threads - first.threads, 0, "threads");
  // The C library's heap ends a few MiB higher or lower each time. One instance has 12 GiB.
  steady &= is_within(last.address_space_kib - first.address_space_kib, 16 << 10, "KiB of address space");
  steady &= is_within(last.resident_kib - first.resident_kib, 1024LL * drills, "KiB resident");
  steady &= is_within(first.gpu_free_kib - last.gpu_free_kib, 0,
                      "KiB of GPU memory in use, which other programs on this GPU may have disturbed");
  return steady;
}

TEST(Soak, steady) {
  const char* wanted = std::getenv("SOAK_DRILLS");
  const int drills = wanted != nullptr ? std::atoi(wanted) : 1000;
  ASSERT_GT(drills, baseline_drill);

  int* data = device_ramp(0);
  int* pinned = pinned_ramp(0);
  int* large = nullptr;
  cudaStream_t stream;
  OK(cudaMalloc(&large, 64 << 20));
  OK(cudaStreamCreate(&stream));
  const cudaGraphExec_t add_three = instantiate(capture_additions(data));
  const cudaTextureObject_t texture = texture_of(data);

  Sample baseline{};
  for (int drill = 1; drill <= drills; ++drill) {
    OK(cudaGraphLaunch(add_three, stream));
    configured(fetch, 1, count, 0, stream)(texture, large);
    OK(cudaGetLastError());
    OK(cudaMemcpyAsync(pinned, large, bytes, cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamSynchronize(stream));  // The only wait.
    for (int i = 0; i < count; ++i) EXPECT_EQ(pinned[i], 3 * drill + i);
    if (drill == baseline_drill) baseline = sample_after(drill);
  }
  EXPECT_TRUE(is_steady(baseline, sample_after(drills), drills - baseline_drill));
}

}  // namespace
