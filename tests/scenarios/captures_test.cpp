// What --capture saves of large and tangled memory. tests/replay judges captures by replaying them.

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "harness.hpp"

namespace scenario {
namespace {

class SavedOnSim : public testing::Test {
 protected:
  static constexpr size_t mebibyte = size_t{1} << 20;

  SavedOnSim() {
    board::set_device_memory(size_t{16} << 30);
    set_option("UNSTICK_CAPTURE", directory.c_str());
    gpu.emplace();
  }
  ~SavedOnSim() override { std::filesystem::remove_all(directory); }

  static CUdeviceptr allocate(size_t size) {
    CUdeviceptr start = 0;
    EXPECT_OK(cuMemAlloc(&start, size));
    return start;
  }

  static void store(CUdeviceptr place, CUdeviceptr pointer) {
    EXPECT_OK(cuMemcpyHtoD(place, &pointer, sizeof pointer));
  }

  /// Returns the manifest.
  nlohmann::json fault_with(CUdeviceptr pointer) {
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_OK(gpu->run("poke_both", nullptr, nowhere, pointer, 1U));
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    gpu->expect_working();
    return nlohmann::json::parse(std::ifstream(last_fault()["capture"] + "/manifest.json"));
  }

  /// How much of that buffer is saved.
  static size_t saved_of(const nlohmann::json& manifest, CUdeviceptr start) {
    size_t saved = 0;
    for (const nlohmann::json& buffer : manifest["buffers"]) {
      if (std::stoull(buffer["address"].get<std::string>(), nullptr, 16) != start) continue;
      for (const nlohmann::json& each : buffer["pieces"]) saved += each["bytes"].get<size_t>();
    }
    return saved;
  }

  const std::string directory = testing::TempDir() + "unstick-captures-" + std::to_string(getpid());
  std::optional<Gpu> gpu;
};

TEST_F(SavedOnSim, ARingOfBuffersIsSavedOnce) {
  // Each is large enough to be searched on a thread of its own.
  std::array<CUdeviceptr, 12> ring{};
  for (CUdeviceptr& each : ring) each = allocate(mebibyte / 2);
  const CUdeviceptr apart = allocate(3 * mebibyte);
  for (size_t i = 0; i < ring.size(); ++i) {
    store(ring[i] + 8, ring[(i + 1) % ring.size()] + 16);
    store(ring[0] + 8 * (i + 2), ring[i] + 16);
  }
  const nlohmann::json manifest = fault_with(ring[5] + 16);
  for (const CUdeviceptr each : ring) EXPECT_EQ(saved_of(manifest, each), mebibyte / 2);
  EXPECT_EQ(saved_of(manifest, apart), 0U);
  EXPECT_TRUE(manifest["left_out"].empty());
}

TEST_F(SavedOnSim, OfAHugeBufferOnlyWhatFollowsThePointerAndAfterTheSmallOnes) {
  if (thinning > 1) GTEST_SKIP() << "A sanitizer takes too long over this much.";
  const CUdeviceptr huge = allocate(3072 * mebibyte);
  const CUdeviceptr small = allocate(4);
  store(huge + 1024 * mebibyte, small);
  const nlohmann::json manifest = fault_with(huge + 1024 * mebibyte);
  EXPECT_EQ(saved_of(manifest, huge), 512 * mebibyte);
  EXPECT_EQ(saved_of(manifest, small), 4U);
  const nlohmann::json& pieces = manifest["buffers"].end()[-2]["pieces"];
  EXPECT_EQ(pieces[0]["at"], 1024 * mebibyte);
  EXPECT_LT(manifest["buffers"].back()["pieces"][0]["offset"], pieces[1]["offset"]);
  EXPECT_PRED2(mentions, last_fault()["capture_left_out/0"], "2.5 GiB of large buffers");
}

TEST_F(SavedOnSim, AChainEndsAtTheLimitOnBuffers) {
  if (thinning > 1) GTEST_SKIP() << "A sanitizer takes too long over this much.";
  CUdeviceptr head = 0;
  for (int i = 0; i < 20'010; ++i) {
    const CUdeviceptr link = allocate(sizeof head);
    store(link, std::exchange(head, link));
  }
  EXPECT_EQ(fault_with(head)["buffers"].size(), 20'000U);
  EXPECT_PRED2(mentions, last_fault()["capture_left_out/0"], "past the first 20,000");
}

}  // namespace
}  // namespace scenario
