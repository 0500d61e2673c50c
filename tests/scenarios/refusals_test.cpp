// Launches that are refused: the result is the ordinary one, and the report explains it.

#include <cstdlib>

#include "harness.hpp"

namespace scenario {
namespace {

constexpr CUresult out_of_resources = CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
constexpr const char* hungry = "poke_through_registers";
constexpr const char* tiled = "poke_through_tile";

struct Demand {
  const char* kernel = tiled;
  Shape grid{1, 1, 1};
  Shape block{1, 1, 1};
  unsigned shared = 0;
  unsigned cluster = 0;
  bool is_cooperative = false;
};

/// A program that has loaded greedy_kernels.cu.
struct Greedy {
  Greedy() {
    EXPECT_OK(cuModuleLoadData(&module, kernels_ptx("greedy_kernels").c_str()));
    EXPECT_OK(cuMemAlloc(&data, 1024));
  }

  CUfunction kernel(const char* name) const {
    CUfunction function = nullptr;
    EXPECT_OK(cuModuleGetFunction(&function, module, name));
    return function;
  }

  CUresult run(const Demand& demand) { return run(kernel(demand.kernel), demand); }

  CUresult run(CUfunction function, const Demand& demand) {
    unsigned value = 7;
    std::array<void*, 2> arguments{&data, &value};
    const auto [gx, gy, gz] = demand.grid;
    const auto [bx, by, bz] = demand.block;
    if (demand.is_cooperative)
      return cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, demand.shared, nullptr,
                                       arguments.data());
    if (demand.cluster == 0)
      return cuLaunchKernel(function, gx, gy, gz, bx, by, bz, demand.shared, nullptr, arguments.data(),
                            nullptr);
    CUlaunchAttribute cluster{};
    cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster.value.clusterDim = {demand.cluster, 1, 1};
    const CUlaunchConfig config{gx, gy, gz, bx, by, bz, demand.shared, nullptr, &cluster, 1};
    return cuLaunchKernelEx(&config, function, arguments.data(), nullptr);
  }

  Gpu gpu;
  CUmodule module = nullptr;
  CUdeviceptr data = 0;
};

struct Refusal {
  const char* name;
  Demand demand;
  CUresult error;
  const char* cause;
  const char* in_reason;
};

const std::array refusals{
    Refusal{"registers",
            {.kernel = hungry, .block = {1024, 1, 1}},
            out_of_resources,
            "registers",
            "registers x 1024 threads is more than the 65,536"},
    Refusal{"threads", {.block = {64, 32, 1}}, invalid_value, "block_size", "2,048"},
    Refusal{"deep_block", {.block = {1, 1, 65}}, invalid_value, "block_size", "64"},
    Refusal{"empty_block", {.block = {0, 1, 1}}, invalid_value, "block_size", "0"},
    Refusal{"tall_grid", {.grid = {1, 65536, 1}}, invalid_value, "grid_size", "65,535"},
    Refusal{"empty_grid", {.grid = {0, 1, 1}}, invalid_value, "grid_size", "0"},
    Refusal{"static_plus_dynamic", {.shared = 20 << 10}, invalid_value, "shared_memory", "32,768"},
    Refusal{"past_opting_in", {.shared = 300 << 10}, invalid_value, "shared_memory", "307,200"},
    Refusal{"bounds",
            {.kernel = "poke_within_bounds", .block = {256, 1, 1}},
            invalid_value,
            "launch_bounds",
            "128"},
    Refusal{"cooperative",
            {.grid = {100'000, 1, 1}, .is_cooperative = true},
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
            "cooperative_grid",
            "100,000"},
    Refusal{"cluster", {.grid = {32, 1, 1}, .cluster = 32}, CUDA_ERROR_INVALID_CLUSTER_SIZE, "cluster", "32"},
    Refusal{"stack", {.kernel = "poke_through_stack"}, invalid_value, "local_memory", "614,400"},
};

using PlainRefusal = testing::TestWithParam<Refusal>;
INSTANTIATE_TEST_SUITE_P(, PlainRefusal, testing::ValuesIn(refusals), ByName());

TEST_P(PlainRefusal, KeepsTheDriversVerdictAndIsExplained) {
  const Refusal& refusal = GetParam();
  Greedy program;
  int has_clusters = 0;
  EXPECT_OK(cuDeviceGetAttribute(&has_clusters, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 0));
  if (refusal.demand.cluster != 0 && has_clusters == 0) GTEST_SKIP() << "This GPU has no clusters.";
  EXPECT_RESULT(program.run(refusal.demand), refusal.error);
  EXPECT_OK(cuCtxSynchronize());
  program.gpu.expect_working();
  if (!is_under_unstick()) return;

  const Reported event = only("launch_refused");
  EXPECT_EQ(event.error, name_of(refusal.error));
  EXPECT_EQ(event.kernel, refusal.demand.kernel);
  EXPECT_EQ(event["cause"], refusal.cause);
  EXPECT_PRED2(mentions, event.reason, refusal.in_reason);
  EXPECT_NE(event["fix"], "");
  EXPECT_EQ(event["grid/1"], std::to_string(refusal.demand.grid[1]));
  EXPECT_EQ(event["block/0"], std::to_string(refusal.demand.block[0]));
  EXPECT_EQ(event["shared_bytes"], std::to_string(refusal.demand.shared));
  EXPECT_EQ(event["count"], "1");
}

TEST(PlainRefusals, OptingInMakesRoomUpToTheDevicesLimit) {
  constexpr auto dynamic_limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  Greedy program;
  EXPECT_OK(cuFuncSetAttribute(program.kernel(tiled), dynamic_limit, 20 << 10));
  EXPECT_OK(program.run({.shared = 20 << 10}));
  EXPECT_EQ(read_word(program.data), 7U);
  EXPECT_RESULT(cuFuncSetAttribute(program.kernel(tiled), dynamic_limit, 300 << 10), invalid_value);
  EXPECT_RESULT(program.run({.shared = 24 << 10}), invalid_value);
  if (!is_under_unstick()) return;
  ASSERT_FALSE(report().empty());
  EXPECT_EQ(report().back()["cause"], "shared_memory");
}

// On a GPU it takes a cubin to get this error.
TEST(PlainRefusalsOnSim, CodeForANewerGpuIsRefusedAsAModuleAndAsALibrary) {
  const Gpu gpu;
  const char* ptx =
      ".version 9.0\n.target sm_120\n.address_size 64\n.visible .entry give_up()\n{\ntrap;\n}\n";
  CUmodule module = nullptr;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  EXPECT_RESULT(cuModuleLoadData(&module, ptx), CUDA_ERROR_NO_BINARY_FOR_GPU);
  EXPECT_OK(cuLibraryLoadData(&library, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_RESULT(cuLibraryGetKernel(&kernel, library, "give_up"), CUDA_ERROR_NO_BINARY_FOR_GPU);
  gpu.expect_working();
  if (!is_under_unstick()) return;
  const std::vector<Reported> events = report();
  ASSERT_EQ(events.size(), 2U);
  EXPECT_EQ(events[0].kernel, "");
  EXPECT_EQ(events[1].kernel, "give_up");
  for (const Reported& event : events) {
    EXPECT_EQ(event["cause"], "no_code");
    EXPECT_PRED2(mentions, event.reason + event["fix"], "sm_90");
  }
}

TEST(Refusals, TheSuggestedNumberOfThreadsIsTheMostThatLaunches) {
  Greedy program;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  EXPECT_OK(cuLibraryLoadData(&library, kernels_ptx("greedy_kernels").c_str(), nullptr, nullptr, 0, nullptr,
                              nullptr, 0));
  EXPECT_OK(cuLibraryGetKernel(&kernel, library, hungry));
  // As the runtime launches: by a kernel's handle.
  const auto run = [&](unsigned threads) {
    return program.run(reinterpret_cast<CUfunction>(kernel), {.block = {threads, 1, 1}});
  };
  EXPECT_RESULT(run(1024), out_of_resources);
  unsigned suggested = 0;
  ASSERT_EQ(std::sscanf(only("launch_refused")["fix"].c_str(), "up to %u threads", &suggested), 1);
  EXPECT_OK(run(suggested));
  EXPECT_EQ(read_word(program.data), 7U);
  EXPECT_RESULT(run(suggested + 1), out_of_resources);
}

TEST(Refusals, RepeatsAreCountedAndNotReprinted) {
  const Aftermath left = until_exit([] {
    Greedy program;
    for (int i = 0; i < 500; ++i) program.run({.block = {2048, 1, 1}});
  });
  ASSERT_EQ(left.report.size(), 2U);
  EXPECT_EQ(left.report[0]["count"], "1");
  EXPECT_EQ(left.report[1]["count"], "500");
  EXPECT_EQ(occurrences(left.errors, name_of(invalid_value)), 1U) << left.errors;
  EXPECT_PRED2(mentions, left.errors, "500");
}

TEST(Refusals, AProgramThatSearchesForALimitIsNotDrowned) {
  const Aftermath left = until_exit([] {
    Greedy program;
    for (unsigned threads = 1224; threads > 1024; --threads) program.run({.block = {threads, 1, 1}});
  });
  EXPECT_EQ(left.report.size(), 200U);
  EXPECT_EQ(occurrences(left.errors, name_of(invalid_value)), 3U) << left.errors;
  EXPECT_LE(occurrences(left.errors, "\n"), 24U) << left.errors;
}

}  // namespace
}  // namespace scenario
