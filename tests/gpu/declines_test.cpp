// State that can't be carried across a fault leaves the error sticky, until the device is reset.

#include <dlfcn.h>

#include "harness.hpp"
#include "kernels/declines.hpp"

namespace {

// Each of these makes some state, and queues work that leaves a ramp if that state was new.

Ramp use_heap() {
  int* data = device_ramp(0);
  configured(fill_through_heap, 1, count)(data, 30);
  return {data, 30};
}

/// NVDEC's CUVIDDECODECREATEINFO, whose header is not in the toolkit: H.264 in 4:2:0.
struct DecoderSettings {
  unsigned long width = 256, height = 256, surfaces = 4;
  int codec = 4, chroma = 1;
  unsigned long unused[8] = {};
  unsigned long target_width = 256, target_height = 256, output_surfaces = 2;
  unsigned long reserved[7] = {};
};

void create_decoder() {
  void* library = dlopen("libnvcuvid.so.1", RTLD_NOW);
  if (library == nullptr) GTEST_SKIP() << "needs libnvcuvid";
  const auto create =
      reinterpret_cast<int (*)(void**, DecoderSettings*)>(dlsym(library, "cuvidCreateDecoder"));
  void* decoder = nullptr;
  DecoderSettings settings;
  OK(create(&decoder, &settings));
}

Ramp use_video_decoder() {
  int* data = device_ramp(70);
  create_decoder();
  return {data, 70};
}

template <Ramp (*use)()>
void declined() {
  int* data = device_ramp(0);
  expect_ramps({use()});
  fault_at_once();
  configured(add, 1, count)(data, 1);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);

  OK(cudaDeviceReset());
  cudaGetLastError();
  expect_ramps({use()});
}

TEST(Declines, heap) { declined<use_heap>(); }
TEST(Declines, video_decoder) { declined<use_video_decoder>(); }

template <Ramp (*use)()>
void allowed() {
  int* kept = device_ramp(90);
  OK(cudaDeviceSynchronize());
  expect_ramps({use()});
  fault_at_once();
  expect_ramps({{kept, 90}, use()});
}

TEST(Declines, heap_allowed) { allowed<use_heap>(); }

}  // namespace
