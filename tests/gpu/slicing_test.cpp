// Under --slice 20ms: launches that must be sliced with no change in meaning, and some that must stay whole.
// A long launch is 60 waves of blocks that last a millisecond.

#include <bit>
#include <thread>

#include "kernels/slicing.hpp"
#include "meter.hpp"
#include "objects.hpp"

namespace {

/// Leaves room for what a rewritten kernel adds.
unsigned large_shared_bytes() { return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - 1024; }

template <typename... Parameters>
unsigned blocks_in_waves(Kernel<Parameters...> kernel, unsigned waves = 60, size_t shared_bytes = 0) {
  int each = 0;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, count, shared_bytes));
  return waves * each * device_attribute(cudaDevAttrMultiProcessorCount);
}

/// One wait.
template <typename Expected>
void expect_each(const unsigned* data, unsigned length, const Expected& expected,
                 int line = __builtin_LINE()) {
  OK(cudaGetLastError());
  const std::vector<unsigned> seen = download(data, length);
  for (unsigned i = 0; i < length; ++i) {
    if (seen[i] == expected(i)) continue;
    ADD_FAILURE_AT(__FILE__, line) << "block " << i << " of " << length << ": expected " << expected(i)
                                   << ", saw " << seen[i];
  }
  std::printf("line %d: %u blocks, %u to %u\n", line, length, seen.front(), seen.back());
}

void expect_visits(const unsigned* visits, unsigned blocks, unsigned times, int line = __builtin_LINE()) {
  const auto same_for_all = [times](unsigned) { return times; };
  expect_each(visits, blocks, same_for_all, line);
}

uint3 index_at(unsigned place, dim3 grid) {
  return {place % grid.x, place / grid.x % grid.y, place / grid.x / grid.y};
}

void expect_view(const View& seen, uint3 index, dim3 grid, const char* whose) {
  const auto same = [](uint3 a, uint3 b) { return a.x == b.x && a.y == b.y && a.z == b.z; };
  EXPECT_TRUE(same(seen.index, index) && same(seen.grid, grid))
      << whose << " view of " << index.x << "," << index.y << "," << index.z << " in " << grid.x << "x"
      << grid.y << "x" << grid.z << " was " << seen.index.x << "," << seen.index.y << "," << seen.index.z
      << " in " << seen.grid.x << "x" << seen.grid.y << "x" << seen.grid.z;
}

TEST(Slicing, coordinates) {
  const dim3 grid(37, 41, 43);
  const unsigned blocks = grid.x * grid.y * grid.z;
  const Meter meter;
  auto* sightings = device_zeros<Sighting>(blocks);
  configured(record_views, grid, dim3(8, 4, 8))(meter[0], grid, sightings);
  meter.expect_sliced();
  const std::vector<Sighting> seen = download(sightings, blocks);
  for (unsigned place = 0; place < blocks; ++place) {
    EXPECT_EQ(seen[place].visits, 1U) << "block " << place;
    expect_view(seen[place].from_kernel, index_at(place, grid), grid, "the kernel's");
    expect_view(seen[place].from_function, index_at(place, grid), grid, "the function's");
  }
  std::printf("%u blocks saw their places\n", blocks);
}

/// The only wait between launches is halfway, for a drill to follow.
TEST(Slicing, variables) {
  constexpr unsigned rounds = 4;
  const unsigned blocks = blocks_in_waves(add_weights);
  const Meter meter(rounds);
  unsigned expected = 0;
  for (unsigned round = 0; round < rounds; ++round) {
    const unsigned values[] = {7 + round, 100 * round + 1};
    OK(cudaMemcpyToSymbolAsync(weights_symbol(), values, sizeof(values), 0, cudaMemcpyHostToDevice));
    configured(add_weights, blocks, count)(meter[round]);
    configured(stir_variables, 1, 1)();
    expected = (expected + blocks * (values[1] + 5 + round)) * 3 + values[0];
    if (round % 2 == 0) continue;
    unsigned seen[3] = {};
    OK(cudaMemcpyFromSymbol(seen, totals_symbol(), sizeof(seen)));
    std::printf("round %u: totals %u, %u, %u\n", round, seen[0], seen[1], seen[2]);
    EXPECT_TRUE(seen[0] == 0 && seen[1] == 0 && seen[2] == expected) << "expected 0, 0, " << expected;
  }
  meter.expect_sliced();
}

TEST(Slicing, clusters) {
  if (device_attribute(cudaDevAttrClusterLaunch) == 0) GTEST_SKIP() << "needs a GPU with clusters";
  const dim3 grid(2 * 23, 2 * 19, 31);
  const unsigned blocks = grid.x * grid.y * grid.z;
  cudaLaunchAttribute shape{};
  shape.id = cudaLaunchAttributeClusterDimension;
  shape.val.clusterDim = {2, 2, 1};
  for (const bool is_by_launch : {true, false}) {
    std::printf("clusters set by the %s\n", is_by_launch ? "launch" : "source");
    const Meter meter;
    auto* sightings = device_zeros<ClusterSighting>(blocks);
    const cudaLaunchConfig_t launch{grid, dim3(count), 0, nullptr, &shape, is_by_launch ? 1U : 0U};
    OK(cudaLaunchKernelEx(&launch, is_by_launch ? clustered_by_launch : clustered_by_source, meter[0],
                          sightings));
    meter.expect_sliced();
    const std::vector<ClusterSighting> seen = download(sightings, blocks);
    for (unsigned place = 0; place < blocks; ++place) {
      const uint3 at = index_at(place, grid);
      EXPECT_EQ(seen[place].visits, 1U) << "block " << place;
      expect_view(seen[place].cluster, {at.x / 2, at.y / 2, at.z}, {grid.x / 2, grid.y / 2, grid.z},
                  "a cluster's");
      EXPECT_EQ(seen[place].opposite_place, (at.z * grid.y + (at.y ^ 1)) * grid.x + (at.x ^ 1));
    }
  }
}

TEST(Slicing, shared_memory) {
  const unsigned size = large_shared_bytes(), words = size / sizeof(unsigned);
  OK(cudaFuncSetAttribute(untyped(sum_through_shared), cudaFuncAttributeMaxDynamicSharedMemorySize, size));
  const unsigned blocks = blocks_in_waves(sum_through_shared, 60, size);
  const Meter meter;
  auto* sums = device_zeros<unsigned>(blocks);
  configured(sum_through_shared, blocks, count, size)(meter[0], words, sums);
  meter.expect_sliced();
  expect_each(sums, blocks, [&](unsigned block) { return block * words + count * blocks; });
}

TEST(Slicing, rounding) {
  const unsigned blocks = blocks_in_waves(round_often);
  const Meter meter;
  auto* results = device_zeros<float>(blocks);
  configured(round_often, blocks, count)(meter[0], results);
  meter.expect_sliced();
  unsigned long long checksum = 0;
  for (const float each : download(results, blocks)) {
    EXPECT_TRUE(std::isfinite(each)) << "a result is " << each;
    checksum = checksum * 1'000'003 + std::bit_cast<unsigned>(each);
  }
  std::printf("checksum %016llx\n", checksum);
}

/// Each copy overwrites, or reads, what the launch beside it uses.
TEST(Slicing, stream_order) {
  constexpr unsigned rounds = 2;
  const unsigned blocks = blocks_in_waves(scale_slowly);
  const size_t size = blocks * sizeof(unsigned);
  const Meter meter(rounds);
  auto *from = device_zeros<unsigned>(blocks), *to = device_zeros<unsigned>(blocks);
  unsigned* pinned = nullptr;
  OK(cudaMallocHost(&pinned, rounds * size));
  for (unsigned i = 0; i < rounds * blocks; ++i) pinned[i] = i;
  const cudaStream_t stream = independent_stream();
  OK(cudaDeviceSynchronize());
  for (unsigned round = 0; round < rounds; ++round) {
    configured(spin, 1, 1, 0, stream)(5);
    OK(cudaMemcpyAsync(from, pinned + round * blocks, size, cudaMemcpyHostToDevice, stream));
    configured(scale_slowly, blocks, count, 0, stream)(meter[round], from, to, 3);
    OK(cudaMemcpyAsync(pinned + round * blocks, to, size, cudaMemcpyDeviceToHost, stream));
  }
  OK(cudaStreamSynchronize(stream));
  for (unsigned i = 0; i < rounds * blocks; ++i) {
    EXPECT_EQ(pinned[i], i * 3 + 1) << "block " << i % blocks << " of launch " << i / blocks;
  }
  meter.expect_sliced();
  std::printf("%u to %u\n", pinned[0], pinned[rounds * blocks - 1]);
}

/// The launches may come in any order, but it must be the same one for every block.
TEST(Slicing, two_threads) {
  const unsigned blocks = blocks_in_waves(scale_slowly);
  const Meter meter(2);
  auto* data = device_zeros<unsigned>(blocks);
  const auto launch = [&](int thread, unsigned factor) {
    configured(scale_at_once, 1, count)(data, blocks, factor);
    configured(scale_slowly, blocks, count)(meter[thread], data, data, factor);
    configured(scale_at_once, 1, count)(data, blocks, factor);
    OK(cudaGetLastError());
  };
  std::thread other(launch, 1, 5);
  launch(0, 3);
  other.join();
  meter.expect_sliced();
  const std::vector<unsigned> seen = download(data, blocks);
  for (unsigned i = 0; i < blocks; ++i) {
    EXPECT_EQ(seen[i], seen[0]) << "block " << i << " of " << blocks;
  }
  std::vector<unsigned> factors = {3, 3, 3, 5, 5, 5};
  bool is_explained = false;
  do {
    unsigned value = 0;
    for (const unsigned factor : factors) value = value * factor + 1;
    is_explained |= value == seen[0];
  } while (std::next_permutation(factors.begin(), factors.end()));
  EXPECT_TRUE(is_explained) << "no order of the launches gives " << seen[0];
  std::printf("%u blocks agree\n", blocks);
}

TEST(Slicing, warm_up) {
  const unsigned blocks = blocks_in_waves(visit);
  const Meter first, known_short, longer;
  auto* visits = device_zeros<unsigned>(blocks);
  configured(visit, blocks, count)(first[0], 50, visits);
  OK(cudaDeviceSynchronize());
  configured(visit, blocks, count)(known_short[0], 50, visits);
  known_short.expect_whole();
  configured(visit, blocks, count)(longer[0], 1500, visits);
  longer.expect_sliced();
  expect_visits(visits, blocks, 3);
}

TEST(Slicing, fault_halfway) {
  const unsigned blocks = blocks_in_waves(store_halfway);
  const Meter before, after;
  auto *lost = device_zeros<unsigned>(blocks), *visits = device_zeros<unsigned>(blocks);
  int* target = device_zeros<int>(1);
  OK(cudaDeviceSynchronize());
  if (fault_wanted) {
    configured(store_halfway, blocks, count)(before[0], lost, nowhere);
    OK(cudaGetLastError());
    EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    cudaGetLastError();
    before.expect_sliced();
    const std::vector<unsigned> seen = download(lost, blocks);
    EXPECT_EQ(seen.front(), 1U);
    EXPECT_EQ(std::count(seen.begin() + blocks * 3 / 4, seen.end(), 1U), 0);
  }
  configured(store_halfway, blocks, count)(after[0], visits, target);
  after.expect_sliced();
  expect_visits(visits, blocks, 1);
}

TEST(Slicing, assert_in_a_slice) {
  const Meter meter;
  const dim3 grid(blocks_in_waves(assert_in_block) / 12, 4, 3);
  std::puts(R"(announced: {"assert": {"block": [7, 1, 2], "thread": [5, 0, 0]}})");
  OK(cudaDeviceSynchronize());
  configured(assert_in_block, grid, count)(meter[0], uint3{7, 1, 2});
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorAssert);
  cudaGetLastError();
  meter.expect_sliced();
}

template <bool has_many_waves>
void release_late(bool is_by_host) {
  const unsigned blocks = has_many_waves ? blocks_in_waves(awaiting_kernel(true), 8) : 1;
  const unsigned later_blocks = blocks_in_waves(visit, 4);
  const Meter meter, later;
  auto* visits = device_zeros<unsigned>(later_blocks);
  int *flag = pinned_ramp(0), *saw_flag = device_zeros<int>(1), *data = device_ramp(0);
  const cudaStream_t waiting = independent_stream(), other = independent_stream();
  // Even in plain CUDA, loading a kernel may wait for those that are running.
  cudaFuncAttributes loaded;
  OK(cudaFuncGetAttributes(&loaded, untyped(visit)));
  configured(add, 1, count)(data, 0);
  configured(store_at, 1, 1)(flag + 1);
  OK(cudaDeviceSynchronize());

  std::printf("a grid of %u waits\n", blocks);
  configured(awaiting_kernel(has_many_waves), blocks, count, 0, waiting)(meter[0], flag, saw_flag);
  for (int i = 0; i < 20; ++i) configured(add, 1, count, 0, waiting)(data, 1);
  configured(visit, later_blocks, count, 0, waiting)(later[0], 100, visits);
  if (is_by_host) {
    *static_cast<volatile int*>(flag) = 1;
  } else {
    configured(store_at, 1, 1, 0, other)(flag);
  }
  OK(cudaDeviceSynchronize());
  EXPECT_EQ(download(saw_flag, 1)[0], 1) << "the kernel of " << blocks << " blocks gave up on its flag";
  if (has_many_waves) meter.expect_sliced();
  expect_ramp(data, 20);
  expect_visits(visits, later_blocks, 1);
}

template <bool is_by_host>
void waits() {
  release_late<false>(is_by_host);
  release_late<true>(is_by_host);
}

TEST(Slicing, waits_for_host) { waits<true>(); }
TEST(Slicing, waits_for_stream) { waits<false>(); }

/// Long work on another stream, before and during the capture, must not invalidate it.
TEST(Slicing, captured) {
  const unsigned blocks = blocks_in_waves(visit);
  const Meter before, during, in_graph, after;
  auto* visits = device_zeros<unsigned>(blocks);
  const cudaStream_t stream = independent_stream(), other = independent_stream();
  OK(cudaDeviceSynchronize());
  configured(visit, blocks, count, 0, other)(before[0], 1000, visits);
  const cudaGraph_t graph = capture(stream, [&] {
    configured(visit, blocks, count, 0, stream)(in_graph[0], 1000, visits);
    configured(visit, blocks, count, 0, other)(during[0], 1000, visits);
  });
  size_t nodes = 0;
  OK(cudaGraphGetNodes(graph, nullptr, &nodes));
  EXPECT_EQ(nodes, 1U);
  OK(cudaDeviceSynchronize());
  expect_visits(visits, blocks, 2);
  OK(cudaGraphLaunch(instantiate(graph), stream));
  configured(visit, blocks, count, 0, stream)(after[0], 1000, visits);
  OK(cudaDeviceSynchronize());
  before.expect_sliced();
  in_graph.expect_whole();
  after.expect_sliced();
  expect_visits(visits, blocks, 4);
}

/// Each runs twice, and must be reported once.
TEST(Slicing, left_whole) {
  const unsigned blocks = blocks_in_waves(visit), pointer_blocks = blocks_in_waves(call_through_pointer);
  auto *visits = device_zeros<unsigned>(blocks), *pointer_visits = device_zeros<unsigned>(pointer_blocks);
  const Meter meter(4);
  Pieces* cooperating = meter[1];
  void* arguments[] = {&cooperating};
  const cudaStream_t stream = independent_stream();
  const cudaGraphExec_t graph = instantiate(
      capture(stream, [&] { configured(visit, blocks, count, 0, stream)(meter[2], 1000, visits); }));
  for (int round = 0; round < 2; ++round) {
    OK(cudaMemsetAsync(meter[0], 0, 4 * sizeof(Pieces)));
    configured(in_one_wave, blocks_in_waves(in_one_wave, 1), count)(meter[0]);
    OK(cudaLaunchCooperativeKernel(in_cooperation, blocks_in_waves(in_cooperation, 1), count, arguments));
    OK(cudaGraphLaunch(graph, nullptr));
    configured(call_through_pointer, pointer_blocks, count)(meter[3], pointer_visits);
    meter.expect_whole();
  }
  expect_visits(visits, blocks, 2);
  expect_visits(pointer_visits, pointer_blocks, 2);
}

// These are for --fit: launches that the driver refuses, and their results.

/// Launches twice, since the second launch finds the work of fitting already done.
template <int held_count>
void expect_fitted(dim3 grid, unsigned threads, unsigned shared_bytes = 1024) {
  constexpr unsigned launches = 2;
  const unsigned blocks = grid.x * grid.y * grid.z, words = shared_bytes / sizeof(unsigned);
  auto* digests = device_zeros<unsigned>(blocks);
  for (unsigned i = 0; i < launches; ++i) {
    configured(demanding_kernel(held_count), grid, threads, shared_bytes)(digests, words);
    OK(cudaGetLastError());
  }
  const std::vector<unsigned> seen = download(digests, blocks);
  for (unsigned place = 0; place < blocks; ++place) {
    unsigned digest = grid.z;
    for (int i = 0; i < held_count; ++i) digest = digest * 31 + ((place + i) ^ (place + words - 1 - i));
    const unsigned expected = digest * threads * launches;
    EXPECT_EQ(seen[place], expected) << "block " << place << " of " << grid.x << "x" << grid.y << "x"
                                     << grid.z;
  }
}

TEST(Slicing, fit_registers) { expect_fitted<many_held>({5, 3, 2}, 1024); }
TEST(Slicing, fit_shared_memory) { expect_fitted<few_held>({5, 3, 2}, 96, large_shared_bytes()); }
TEST(Slicing, fit_all) { expect_fitted<many_held>({1, 65'601, 1}, 1024, large_shared_bytes()); }

TEST(Slicing, fit_grid) {
  expect_fitted<few_held>({3, 65'536, 2}, 33);
  expect_fitted<few_held>({2, 3, 140'001}, 33);
}

}  // namespace
