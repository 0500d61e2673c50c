// Under --slice 20ms: launches that must be sliced with no change in meaning, and some that must stay whole.
// A long launch is 60 waves of blocks that last a millisecond.

#include <bit>
#include <thread>

#include "fitted_cases.cuh"
#include "objects.cuh"
#include "pieces.cuh"

__global__ void visit(Pieces* pieces, unsigned microseconds, unsigned* visits) {
  pass_time(pieces, microseconds);
  if (threadIdx.x == 0) atomicAdd(&visits[blockIdx.x], 1);
}

struct View {
  uint3 index, grid;
};

struct Sighting {
  View from_kernel, from_function;
  unsigned visits;
};

__device__ __noinline__ View view_from_function() { return {blockIdx, gridDim}; }

__global__ void record_views(Pieces* pieces, dim3 grid, Sighting* sightings) {
  pass_time(pieces);
  Sighting& own = sightings[(blockIdx.z * grid.y + blockIdx.y) * grid.x + blockIdx.x];
  if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) {
    own.from_kernel = {blockIdx, gridDim};
    atomicAdd(&own.visits, 1);
  }
  if (threadIdx.x == 7 && threadIdx.y == 3 && threadIdx.z == 7) own.from_function = view_from_function();
}

__device__ unsigned totals[3];
__device__ unsigned bias = 5;
__constant__ unsigned weights[2];

__global__ void add_weights(Pieces* pieces) {
  pass_time(pieces);
  if (threadIdx.x == 0) atomicAdd(&totals[2], weights[1] + bias);
}

__global__ void stir_variables() {
  totals[2] = totals[2] * 3 + weights[0];
  ++bias;
}

struct ClusterSighting {
  View cluster;
  unsigned opposite_place, visits;
};

/// For clusters of 2x2x1.
__device__ void look_across_cluster([[maybe_unused]] Pieces* pieces,
                                    [[maybe_unused]] ClusterSighting* sightings) {
#if __CUDA_ARCH__ >= 900
  __shared__ unsigned place;
  if (threadIdx.x == 0) place = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  pass_time(pieces);
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
  if (threadIdx.x == 0) {
    const void* opposite = __cluster_map_shared_rank(&place, __clusterRelativeBlockRank() ^ 3);
    sightings[place].cluster = {__clusterIdx(), __clusterGridDimInClusters()};
    sightings[place].opposite_place = *static_cast<const unsigned*>(opposite);
    atomicAdd(&sightings[place].visits, 1);
  }
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
#endif
}

#if __CUDA_ARCH__ >= 900
#define IN_CLUSTERS __cluster_dims__(2, 2, 1)
#else
#define IN_CLUSTERS
#endif

__global__ void clustered_by_launch(Pieces* pieces, ClusterSighting* seen) {
  look_across_cluster(pieces, seen);
}
__global__ void IN_CLUSTERS clustered_by_source(Pieces* pieces, ClusterSighting* seen) {
  look_across_cluster(pieces, seen);
}

__global__ void sum_through_shared(Pieces* pieces, unsigned words, unsigned* sums) {
  extern __shared__ unsigned dynamic_words[];
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) dynamic_words[i] = view_from_function().index.x;
  pass_time(pieces);
  unsigned sum = 0;
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) sum += dynamic_words[words - 1 - i];
  atomicAdd(&sums[blockIdx.x], sum + view_from_function().grid.x);
}

/// Chaotic, so that one rounding done differently, such as a fused multiply and add, changes the result.
__global__ void round_often(Pieces* pieces, float* results) {
  pass_time(pieces);
  if (threadIdx.x != 0) return;
  float x = (blockIdx.x + 0.5F) / gridDim.x, y = 0.25F;
  double z = x;
  for (int i = 0; i < 8; ++i) {
    x = 3.9F * x - 3.9F * x * x;
    y = x * y + sqrtf(x) / (1 + y * y) - expf(-x) * 0.3F;
    z = z * z * -1.3 + x * 0.1 + 0.9;
  }
  results[blockIdx.x] = y * x + static_cast<float>(z);
}

/// Two of these with different factors don't commute.
__global__ void scale_slowly(Pieces* pieces, const unsigned* from, unsigned* to, unsigned factor) {
  pass_time(pieces);
  if (threadIdx.x == 0) to[blockIdx.x] = from[blockIdx.x] * factor + 1;
}

__global__ void scale_at_once(unsigned* data, unsigned length, unsigned factor) {
  for (unsigned i = threadIdx.x; i < length; i += blockDim.x) data[i] = data[i] * factor + 1;
}

__global__ void store_halfway(Pieces* pieces, unsigned* visits, int* target) {
  pass_time(pieces);
  if (threadIdx.x != 0) return;
  if (blockIdx.x == gridDim.x / 2) *target = 1;
  atomicAdd(&visits[blockIdx.x], 1);
}

/// Only the first block waits, which leaves room for the kernel that sets the flag. A launch with one block
/// has its own instance, so that each is its kernel's first.
template <bool has_many_waves>
__global__ void await_flag(Pieces* pieces, const volatile int* flag, int* saw_flag) {
  pass_time(pieces, 100);
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  const unsigned long long give_up = nanoseconds() + 5'000'000'000;
  while (*flag == 0 && nanoseconds() < give_up) __nanosleep(1000);
  *saw_flag = *flag;
}

__global__ void in_one_wave(Pieces* pieces) { pass_time(pieces, 60'000); }
__global__ void in_cooperation(Pieces* pieces) { pass_time(pieces, 60'000); }

__global__ void call_through_pointer(Pieces* pieces, unsigned* visits) {
  View (*volatile function)() = view_from_function;
  pass_time(pieces);
  if (threadIdx.x == 0) atomicAdd(&visits[function().index.x], 1);
}

namespace {

template <typename Kernel>
unsigned blocks_in_waves(Kernel* kernel, unsigned waves = 60, size_t shared_bytes = 0) {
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
    fail(__FILE__, line, "block %u of %u: expected %u, saw %u", i, length, expected(i), seen[i]);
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
  EXPECT(same(seen.index, index) && same(seen.grid, grid),
         "%s view of %u,%u,%u in %ux%ux%u was %u,%u,%u in %ux%ux%u", whose, index.x, index.y, index.z, grid.x,
         grid.y, grid.z, seen.index.x, seen.index.y, seen.index.z, seen.grid.x, seen.grid.y, seen.grid.z);
}

void coordinates() {
  const dim3 grid(37, 41, 43);
  const unsigned blocks = grid.x * grid.y * grid.z;
  const Meter meter;
  auto* sightings = device_zeros<Sighting>(blocks);
  record_views<<<grid, dim3(8, 4, 8)>>>(meter[0], grid, sightings);
  meter.expect_sliced();
  const std::vector<Sighting> seen = download(sightings, blocks);
  for (unsigned place = 0; place < blocks; ++place) {
    EXPECT(seen[place].visits == 1, "block %u ran %u times", place, seen[place].visits);
    expect_view(seen[place].from_kernel, index_at(place, grid), grid, "the kernel's");
    expect_view(seen[place].from_function, index_at(place, grid), grid, "the function's");
  }
  std::printf("%u blocks saw their places\n", blocks);
}

/// The only wait between launches is halfway, for a drill to follow.
void variables() {
  constexpr unsigned rounds = 4;
  const unsigned blocks = blocks_in_waves(add_weights);
  const Meter meter(rounds);
  unsigned expected = 0;
  for (unsigned round = 0; round < rounds; ++round) {
    const unsigned values[] = {7 + round, 100 * round + 1};
    OK(cudaMemcpyToSymbolAsync(weights, values, sizeof(values)));
    add_weights<<<blocks, count>>>(meter[round]);
    stir_variables<<<1, 1>>>();
    expected = (expected + blocks * (values[1] + 5 + round)) * 3 + values[0];
    if (round % 2 == 0) continue;
    unsigned seen[3] = {};
    OK(cudaMemcpyFromSymbol(seen, totals, sizeof(seen)));
    std::printf("round %u: totals %u, %u, %u\n", round, seen[0], seen[1], seen[2]);
    EXPECT(seen[0] == 0 && seen[1] == 0 && seen[2] == expected, "expected 0, 0, %u", expected);
  }
  meter.expect_sliced();
}

void clusters() {
  if (device_attribute(cudaDevAttrClusterLaunch) == 0) skip("a GPU with clusters");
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
      EXPECT(seen[place].visits == 1, "block %u ran %u times", place, seen[place].visits);
      expect_view(seen[place].cluster, {at.x / 2, at.y / 2, at.z}, {grid.x / 2, grid.y / 2, grid.z},
                  "a cluster's");
      EXPECT_EQ(seen[place].opposite_place, (at.z * grid.y + (at.y ^ 1)) * grid.x + (at.x ^ 1));
    }
  }
}

void shared_memory() {
  const unsigned size = large_shared_bytes(), words = size / sizeof(unsigned);
  OK(cudaFuncSetAttribute(sum_through_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, size));
  const unsigned blocks = blocks_in_waves(sum_through_shared, 60, size);
  const Meter meter;
  auto* sums = device_zeros<unsigned>(blocks);
  sum_through_shared<<<blocks, count, size>>>(meter[0], words, sums);
  meter.expect_sliced();
  expect_each(sums, blocks, [&](unsigned block) { return block * words + count * blocks; });
}

void rounding() {
  const unsigned blocks = blocks_in_waves(round_often);
  const Meter meter;
  auto* results = device_zeros<float>(blocks);
  round_often<<<blocks, count>>>(meter[0], results);
  meter.expect_sliced();
  unsigned long long checksum = 0;
  for (const float each : download(results, blocks)) {
    EXPECT(std::isfinite(each), "a result is %g", each);
    checksum = checksum * 1'000'003 + std::bit_cast<unsigned>(each);
  }
  std::printf("checksum %016llx\n", checksum);
}

/// Each copy overwrites, or reads, what the launch beside it uses.
void stream_order() {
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
    spin<<<1, 1, 0, stream>>>(5);
    OK(cudaMemcpyAsync(from, pinned + round * blocks, size, cudaMemcpyHostToDevice, stream));
    scale_slowly<<<blocks, count, 0, stream>>>(meter[round], from, to, 3);
    OK(cudaMemcpyAsync(pinned + round * blocks, to, size, cudaMemcpyDeviceToHost, stream));
  }
  OK(cudaStreamSynchronize(stream));
  for (unsigned i = 0; i < rounds * blocks; ++i) {
    EXPECT(pinned[i] == i * 3 + 1, "block %u of launch %u gave %u", i % blocks, i / blocks, pinned[i]);
  }
  meter.expect_sliced();
  std::printf("%u to %u\n", pinned[0], pinned[rounds * blocks - 1]);
}

/// The launches may come in any order, but it must be the same one for every block.
void two_threads() {
  const unsigned blocks = blocks_in_waves(scale_slowly);
  const Meter meter(2);
  auto* data = device_zeros<unsigned>(blocks);
  const auto launch = [&](int thread, unsigned factor) {
    scale_at_once<<<1, count>>>(data, blocks, factor);
    scale_slowly<<<blocks, count>>>(meter[thread], data, data, factor);
    scale_at_once<<<1, count>>>(data, blocks, factor);
    OK(cudaGetLastError());
  };
  std::thread other(launch, 1, 5);
  launch(0, 3);
  other.join();
  meter.expect_sliced();
  const std::vector<unsigned> seen = download(data, blocks);
  for (unsigned i = 0; i < blocks; ++i) {
    EXPECT(seen[i] == seen[0], "block %u of %u has %u, but the first has %u", i, blocks, seen[i], seen[0]);
  }
  std::vector<unsigned> factors = {3, 3, 3, 5, 5, 5};
  bool is_explained = false;
  do {
    unsigned value = 0;
    for (const unsigned factor : factors) value = value * factor + 1;
    is_explained |= value == seen[0];
  } while (std::next_permutation(factors.begin(), factors.end()));
  EXPECT(is_explained, "no order of the launches gives %u", seen[0]);
  std::printf("%u blocks agree\n", blocks);
}

void warm_up() {
  const unsigned blocks = blocks_in_waves(visit);
  const Meter first, known_short, longer;
  auto* visits = device_zeros<unsigned>(blocks);
  visit<<<blocks, count>>>(first[0], 50, visits);
  OK(cudaDeviceSynchronize());
  visit<<<blocks, count>>>(known_short[0], 50, visits);
  known_short.expect_whole();
  visit<<<blocks, count>>>(longer[0], 1500, visits);
  longer.expect_sliced();
  expect_visits(visits, blocks, 3);
}

void fault_halfway() {
  const unsigned blocks = blocks_in_waves(store_halfway);
  const Meter before, after;
  auto *lost = device_zeros<unsigned>(blocks), *visits = device_zeros<unsigned>(blocks);
  int* target = device_zeros<int>(1);
  OK(cudaDeviceSynchronize());
  if (fault_wanted) {
    store_halfway<<<blocks, count>>>(before[0], lost, nowhere);
    OK(cudaGetLastError());
    EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    cudaGetLastError();
    before.expect_sliced();
    const std::vector<unsigned> seen = download(lost, blocks);
    EXPECT_EQ(seen.front(), 1);
    EXPECT_EQ(std::count(seen.begin() + blocks * 3 / 4, seen.end(), 1U), 0);
  }
  store_halfway<<<blocks, count>>>(after[0], visits, target);
  after.expect_sliced();
  expect_visits(visits, blocks, 1);
}

template <bool has_many_waves>
void release_late(bool is_by_host) {
  const unsigned blocks = has_many_waves ? blocks_in_waves(await_flag<true>, 8) : 1;
  const unsigned later_blocks = blocks_in_waves(visit, 4);
  const Meter meter, later;
  auto* visits = device_zeros<unsigned>(later_blocks);
  int *flag = pinned_ramp(0), *saw_flag = device_zeros<int>(1), *data = device_ramp(0);
  const cudaStream_t waiting = independent_stream(), other = independent_stream();
  // Even in plain CUDA, loading a kernel may wait for those that are running.
  cudaFuncAttributes loaded;
  OK(cudaFuncGetAttributes(&loaded, visit));
  add<<<1, count>>>(data, 0);
  store_at<<<1, 1>>>(flag + 1);
  OK(cudaDeviceSynchronize());

  std::printf("a grid of %u waits\n", blocks);
  await_flag<has_many_waves><<<blocks, count, 0, waiting>>>(meter[0], flag, saw_flag);
  for (int i = 0; i < 20; ++i) add<<<1, count, 0, waiting>>>(data, 1);
  visit<<<later_blocks, count, 0, waiting>>>(later[0], 100, visits);
  if (is_by_host) {
    *static_cast<volatile int*>(flag) = 1;
  } else {
    store_at<<<1, 1, 0, other>>>(flag);
  }
  OK(cudaDeviceSynchronize());
  EXPECT(download(saw_flag, 1)[0] == 1, "the kernel of %u blocks gave up on its flag", blocks);
  if (has_many_waves) meter.expect_sliced();
  expect_ramp(data, 20);
  expect_visits(visits, later_blocks, 1);
}

template <bool is_by_host>
void waits() {
  release_late<false>(is_by_host);
  release_late<true>(is_by_host);
}

/// Long work on another stream, before and during the capture, must not invalidate it.
void captured() {
  const unsigned blocks = blocks_in_waves(visit);
  const Meter before, during, in_graph, after;
  auto* visits = device_zeros<unsigned>(blocks);
  const cudaStream_t stream = independent_stream(), other = independent_stream();
  OK(cudaDeviceSynchronize());
  visit<<<blocks, count, 0, other>>>(before[0], 1000, visits);
  const cudaGraph_t graph = capture(stream, [&] {
    visit<<<blocks, count, 0, stream>>>(in_graph[0], 1000, visits);
    visit<<<blocks, count, 0, other>>>(during[0], 1000, visits);
  });
  size_t nodes = 0;
  OK(cudaGraphGetNodes(graph, nullptr, &nodes));
  EXPECT_EQ(nodes, 1);
  OK(cudaDeviceSynchronize());
  expect_visits(visits, blocks, 2);
  OK(cudaGraphLaunch(instantiate(graph), stream));
  visit<<<blocks, count, 0, stream>>>(after[0], 1000, visits);
  OK(cudaDeviceSynchronize());
  before.expect_sliced();
  in_graph.expect_whole();
  after.expect_sliced();
  expect_visits(visits, blocks, 4);
}

/// Each runs twice, and must be reported once.
void left_whole() {
  const unsigned blocks = blocks_in_waves(visit), pointer_blocks = blocks_in_waves(call_through_pointer);
  auto *visits = device_zeros<unsigned>(blocks), *pointer_visits = device_zeros<unsigned>(pointer_blocks);
  const Meter meter(4);
  Pieces* cooperating = meter[1];
  void* arguments[] = {&cooperating};
  const cudaStream_t stream = independent_stream();
  const cudaGraphExec_t graph =
      instantiate(capture(stream, [&] { visit<<<blocks, count, 0, stream>>>(meter[2], 1000, visits); }));
  for (int round = 0; round < 2; ++round) {
    OK(cudaMemsetAsync(meter[0], 0, 4 * sizeof(Pieces)));
    in_one_wave<<<blocks_in_waves(in_one_wave, 1), count>>>(meter[0]);
    OK(cudaLaunchCooperativeKernel(in_cooperation, blocks_in_waves(in_cooperation, 1), count, arguments));
    OK(cudaGraphLaunch(graph, nullptr));
    call_through_pointer<<<pointer_blocks, count>>>(meter[3], pointer_visits);
    meter.expect_whole();
  }
  expect_visits(visits, blocks, 2);
  expect_visits(pointer_visits, pointer_blocks, 2);
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {{"coordinates", coordinates},
                   {"variables", variables},
                   {"clusters", clusters},
                   {"shared_memory", shared_memory},
                   {"rounding", rounding},
                   {"stream_order", stream_order},
                   {"two_threads", two_threads},
                   {"warm_up", warm_up},
                   {"fault_halfway", fault_halfway},
                   {"waits_for_host", waits<true>},
                   {"waits_for_stream", waits<false>},
                   {"captured", captured},
                   {"left_whole", left_whole},
                   {"fit_registers", fit_registers},
                   {"fit_shared_memory", fit_shared_memory},
                   {"fit_grid", fit_grid},
                   {"fit_all", fit_all}});
}
