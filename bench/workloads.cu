// The CUDA workloads that run.py times with and without the launcher. They must not link unstick.

#include <cuda.h>
#include <pthread.h>

#include <algorithm>
#include <cassert>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "../tests/gpu/clock.cuh"
#include "harness.cuh"
#include "library_work.cuh"

#define DRIVER(name) reinterpret_cast<decltype(&(name))>(driver_function(#name))

__global__ void do_nothing() {}
__global__ void store(int* result, int value) { *result = value; }
__global__ void assert_that(bool holds) { assert(holds); }
__global__ void assert_at(const void* pointer) { assert(pointer == nullptr); }

/// Bits that no compressor can shrink.
__global__ void fill_with_noise(unsigned* words) {
  const unsigned place = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned bits = place * 2'654'435'761U;
  bits = (bits ^ bits >> 15) * 2'246'822'519U;
  words[place] = bits ^ bits >> 13;
}

struct Span {
  unsigned long long start, end;
};

constexpr int chains = 4;

/// Blocks that are alike still differ by 2%, so that a whole wave never ends at one instant. Uneven ones
/// differ by half, and the middle fifth of the grid costs four times as much as the rest.
__global__ void compute(Span* spans, float* sink, int mean_rounds, bool is_uneven) {
  if (threadIdx.x == 0) spans[blockIdx.x].start = nanoseconds();
  const float noise = (blockIdx.x * 2'654'435'761U >> 16) / 32'768.0F - 1;
  const float region = blockIdx.x * 5 / gridDim.x == 2 ? 2.5F : 0.625F;
  const int rounds = mean_rounds * (is_uneven ? region * (1 + noise / 2) : 1 + noise / 50);
  float values[chains];
  for (int i = 0; i < chains; ++i) values[i] = 1.0F / (threadIdx.x + i + 2);
#pragma unroll 32
  for (int round = 0; round < rounds; ++round) {
    for (float& value : values) value = value * value - 1.4F;
  }
  for (const float value : values) {
    if (value > 2) *sink = value;  // Never true, but the compiler can't know.
  }
  __syncthreads();
  if (threadIdx.x == 0) spans[blockIdx.x].end = nanoseconds();
}

namespace {

void get_result(int* cell) {
  static int expected = 0;
  int seen = 0;
  store<<<1, 1>>>(cell, ++expected);
  OK(cudaMemcpy(&seen, cell, sizeof(seen), cudaMemcpyDeviceToHost));
  CHECK(seen == expected);
}

void fault() {
  assert_that<<<1, 1>>>(false);
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
  cudaGetLastError();
}

void hold_gibibytes(int gibibytes) {
  constexpr size_t size = 256 << 20;
  for (int i = 0; i < 4 * gibibytes; ++i) OK(cudaMemsetAsync(allocate(size), 1, size));
}

double seconds_a_launch(int threads) {
  const int launches_each = 2000 / threads;
  pthread_barrier_t barrier;
  OK(pthread_barrier_init(&barrier, nullptr, threads));
  const auto launch_batches = [&] {
    const cudaStream_t stream = new_stream();
    const double seconds = median_seconds(3, [&] {
      for (int i = 0; i < launches_each; ++i) do_nothing<<<1, 1, 0, stream>>>();
      OK(cudaStreamSynchronize(stream));
      pthread_barrier_wait(&barrier);  // So that each thread's time is that of the whole batch.
    });
    OK(cudaGetLastError());
    OK(cudaStreamDestroy(stream));
    return seconds;
  };
  std::vector<std::thread> others;
  for (int i = 1; i < threads; ++i) others.emplace_back(launch_batches);
  const double seconds = launch_batches();
  for (std::thread& other : others) other.join();
  pthread_barrier_destroy(&barrier);
  return seconds / (launches_each * threads);
}

double seconds_a_malloc_and_free(size_t size, int pairs) {
  const auto batch = [&] {
    for (int i = 0; i < pairs; ++i) OK(cudaFree(allocate(size)));
  };
  return median_seconds(41, batch) / pairs;
}

/// Plain CUDA sleeps too: an idle GPU lowers its clocks.
void malloc_and_free(const Numbers&) {
  OK(cudaSetDevice(0));
  settle();
  // First, while no other allocation keeps a page alive.
  report("malloc_small", seconds_a_malloc_and_free(1024, 10));
  allocate(1024);
  report("malloc_small_kept", seconds_a_malloc_and_free(1024, 200));
  report("malloc_large", seconds_a_malloc_and_free(256 << 20, 4));
}

void first_allocations(const Numbers&) {
  const auto seconds_each = [](size_t size, int count) {
    return seconds_for([&] {
             for (int i = 0; i < count; ++i) allocate(size);
           }) /
           count;
  };
  allocate(1);
  settle();
  report("malloc_first_small", seconds_each(16 << 10, 10'000));
  report("malloc_first_large", seconds_each(16 << 20, 200));
}

void empty_launches(const Numbers& numbers) {
  const int threads = numbers[0], faults = numbers[1];
  int* cell = allocate(sizeof(int));
  get_result(cell);
  for (int i = 0; i < faults; ++i) fault();
  get_result(cell);
  settle();
  std::puts("ready");
  while (std::getchar() == '\n') report("launch", seconds_a_launch(threads));
}

void graph_launches(const Numbers&) {
  constexpr int launches = 2000;
  const cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  do_nothing<<<1, 1, 0, stream>>>();
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  const auto batch = [&] {
    for (int i = 0; i < launches; ++i) OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
  };
  settle();
  std::puts("ready");
  while (std::getchar() == '\n') report("launch", median_seconds(3, batch) / launches);
}

void long_graph(const Numbers&) {
  constexpr int kernels = 500;
  const cudaStream_t stream = new_stream();
  int* cell = allocate(sizeof(int));
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < kernels; ++i) store<<<1, 1, 0, stream>>>(cell, i);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  const auto run = [&] {
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
  };
  cudaGraphExecUpdateResultInfo outcome;
  report("graph_run", median_seconds(201, run));
  report("graph_update", median_seconds(21, [&] { OK(cudaGraphExecUpdate(executable, graph, &outcome)); }));
}

/// Only an illegal access is followed by the check for damage. The driver is given time to notice each fault.
void check_damage(const Numbers& numbers) {
  int* cell = allocate(sizeof(int));
  for (int i = 0; i < numbers[0]; ++i) allocate(4 << 10);
  for (int fault = 0; fault < 6; ++fault) {
    const bool is_access = fault % 2 != 0;
    assert_that<<<1, 1>>>(true);
    get_result(cell);
    if (is_access) {
      store<<<1, 1>>>(nullptr, 0);
    } else {
      assert_that<<<1, 1>>>(false);
    }
    settle();
    report(is_access ? "access" : "assert",
           seconds_for([] { CHECK(cudaDeviceSynchronize() != cudaSuccess); }));
    cudaGetLastError();
  }
}

void start(const Numbers& numbers) {
  const char* started = std::getenv("BENCH_STARTED");
  CHECK(started != nullptr);
  hold_gibibytes(numbers[0]);
  get_result(allocate(sizeof(int)));
  report("start", now() - std::atof(started));
}

void recover(const Numbers& numbers) {
  const int gibibytes = numbers[0], faults = numbers[1];
  int* cell = allocate(sizeof(int));
  hold_gibibytes(gibibytes);
  for (int i = 0; i < faults; ++i) {
    assert_that<<<1, 1>>>(true);  // Loading the kernel that faults is no part of the recovery.
    get_result(cell);
    settle();
    const auto fault_and_go_on = [&] {
      fault();
      get_result(cell);
    };
    const double seconds = seconds_for(fault_and_go_on);
    report("recover", seconds);
    report(i == 0 ? "first" : "later", seconds);
  }
}

/// A fault of a kernel that can reach 1 GiB.
void recover_with_argument(const Numbers& /*none*/) {
  constexpr size_t size = size_t{1} << 30;
  constexpr unsigned threads = 256;
  int* cell = allocate(sizeof(int));
  auto* words = reinterpret_cast<unsigned*>(allocate(size));
  fill_with_noise<<<size / sizeof *words / threads, threads>>>(words);
  assert_at<<<1, 1>>>(nullptr);
  get_result(cell);
  settle();
  const auto fault_and_go_on = [&] {
    assert_at<<<1, 1>>>(words);
    CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
    cudaGetLastError();
    get_result(cell);
  };
  report("recover", seconds_for(fault_and_go_on));
}

/// The kernel is taken to begin at its launch, which errs against unstick by some microseconds.
void hang(const Numbers& numbers) {
  const int deadline_ms = numbers[0], hangs = numbers[1];
  constexpr int threads = 256;
  int blocks_each = 0, multiprocessors = 0;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, spin, threads, 0));
  OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  int* cell = allocate(sizeof(int));
  for (int i = 0; i < hangs; ++i) {
    spin<<<1, 1>>>(0);
    get_result(cell);
    settle();
    const auto hang_until_told = [&] {
      spin<<<blocks_each * multiprocessors, threads>>>(10'000);
      CHECK(cudaDeviceSynchronize() == cudaErrorLaunchTimeout);
    };
    report("late", seconds_for(hang_until_told) - deadline_ms / 1e3);
    cudaGetLastError();
  }
  get_result(cell);
}

/// A slice is a stretch of time in which some block is always running.
void report_slices(std::vector<Span> spans) {
  std::sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) { return a.start < b.start; });
  CHECK(spans.front().start != 0);
  Span slice = spans.front();
  unsigned long long longest = 0;
  for (const Span& block : spans) {
    if (block.start > slice.end) slice.start = block.start;
    slice.end = std::max(slice.end, block.end);
    longest = std::max(longest, slice.end - slice.start);
  }
  report("running", (slice.end - spans.front().start) / 1e9);
  report("longest", longest / 1e9);
}

/// Waves of 2 ms, on a GPU that does 128 multiplications a cycle in each multiprocessor.
void long_kernel(const Numbers& numbers) {
  constexpr int threads = 256, wave_ms = 2;
  const int waves = numbers[0] / wave_ms;
  const bool is_uneven = numbers[1] != 0;
  OK(setenv("CUDA_CACHE_DISABLE", "1", 1));  // Or an earlier run would have paid for the compiling.
  int blocks_each = 0, multiprocessors = 0, kilohertz = 0;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, compute, threads, 0));
  OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  OK(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0));
  const int rounds = wave_ms * kilohertz / (blocks_each * threads * chains / 128);
  std::vector<Span> spans(waves * blocks_each * multiprocessors);
  const size_t size = spans.size() * sizeof(Span);
  auto* on_device = reinterpret_cast<Span*>(allocate(size));
  auto* sink = reinterpret_cast<float*>(allocate(sizeof(float)));
  OK(cudaMemset(on_device, 0, size));
  spin<<<1, 1>>>(300);  // An idle GPU lowers its clocks.
  OK(cudaDeviceSynchronize());
  const auto launch_and_wait = [&] {
    compute<<<spans.size(), threads>>>(on_device, sink, rounds, is_uneven);
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
  };
  report("launch", seconds_for(launch_and_wait));
  OK(cudaMemcpy(spans.data(), on_device, size, cudaMemcpyDeviceToHost));
  report_slices(std::move(spans));
}

void queue_kernels(const Numbers& numbers) {
  constexpr int kernels = 500;
  const bool waits_for_each = numbers[0] != 0;
  const auto batch = [&] {
    for (int i = 0; i < kernels; ++i) {
      spin<<<1, 1>>>(1);
      if (waits_for_each) OK(cudaDeviceSynchronize());
    }
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
  };
  spin<<<1, 1>>>(1);
  OK(cudaDeviceSynchronize());
  std::puts("ready");
  while (std::getchar() == '\n') report("kernel", seconds_for(batch) / kernels);
}

void copy_and_wait(int* to, const int* from, size_t size, cudaStream_t stream) {
  OK(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream));
  OK(cudaStreamSynchronize(stream));
}

void copies(const Numbers& numbers) {
  const size_t size = size_t{1024} * numbers[0];
  const int* buffer = filled_buffer(size);
  int* copy = allocate(size);
  const cudaStream_t stream = new_stream();
  take_turns_saving([&] { copy_and_wait(copy, buffer, size, stream); });
}

void first_copy(const Numbers& numbers) {
  const size_t size = size_t{1024} * numbers[0];
  const int* buffer = filled_buffer(size);
  const cudaStream_t stream = new_stream();
  report("save", seconds_for([&] { copy_and_wait(allocate(size), buffer, size, stream); }));
}

void whole_loop(const Numbers& numbers) {
  const LongLoop loop(numbers[0]);
  const auto launch_and_wait = [&] {
    loop.launch(0, loop.steps());
    OK(cudaDeviceSynchronize());
  };
  report("loop", seconds_for(launch_and_wait));
}

/// For `--drill 2`: every second wait here is the one that starts a timing.
template <typename Make, typename Use>
void scale(size_t few, const Make& make, const Use& use) {
  std::vector<decltype(make())> objects;
  const auto use_all = [&] {
    for (const auto object : objects) use(object);
    OK(cudaGetLastError());
  };
  OK(cudaDeviceSynchronize());
  for (const size_t wanted : {few, 10 * few}) {
    while (objects.size() < wanted) objects.push_back(make());
    use_all();
    settle();
    const auto drill_and_use = [&] {
      OK(cudaDeviceSynchronize());
      use_all();
      OK(cudaDeviceSynchronize());
    };
    report(wanted == few ? "few" : "many", seconds_for(drill_and_use));
  }
}

void scale_buffers(const Numbers& numbers) {
  scale(
      numbers[0], [] { return allocate(16 << 10); }, [](int* buffer) { store<<<1, 1>>>(buffer, 1); });
}

void scale_streams(const Numbers& numbers) {
  scale(numbers[0], new_stream, [](cudaStream_t stream) { do_nothing<<<1, 1, 0, stream>>>(); });
}

void* driver_function(const char* name) {
  void* function = nullptr;
  OK(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault));
  CHECK(function != nullptr);
  return function;
}

/// Machine code for this GPU, so that loading it many times doesn't time the compiler.
std::string empty_module() {
  char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }\n";
  CUlinkState linker;
  void* image = nullptr;
  size_t size = 0;
  OK(cudaSetDevice(0));
  OK(DRIVER(cuLinkCreate)(0, nullptr, nullptr, &linker));
  OK(DRIVER(cuLinkAddData)(linker, CU_JIT_INPUT_PTX, ptx, sizeof(ptx), "nothing", 0, nullptr, nullptr));
  OK(DRIVER(cuLinkComplete)(linker, &image, &size));
  std::string copy(static_cast<const char*>(image), size);
  OK(DRIVER(cuLinkDestroy)(linker));
  return copy;
}

void scale_modules(const Numbers& numbers) {
  const std::string image = empty_module();
  const auto launch = DRIVER(cuLaunchKernel);
  const auto load = [&] {
    CUmodule module;
    CUfunction kernel;
    OK(DRIVER(cuModuleLoadData)(&module, image.data()));
    OK(DRIVER(cuModuleGetFunction)(&kernel, module, "nothing"));
    return kernel;
  };
  scale(numbers[0], load,
        [&](CUfunction kernel) { OK(launch(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr)); });
}

}  // namespace

int main(int argc, char** argv) {
  return run_workload(argc, argv,
                      {{"launch", 2, "THREADS FAULTS_BEFORE", empty_launches},
                       {"graph_launch", 0, "", graph_launches},
                       {"long_graph", 0, "", long_graph},
                       {"first_malloc", 0, "", first_allocations},
                       {"damage", 1, "BUFFERS", check_damage},
                       {"malloc", 0, "", malloc_and_free},
                       {"start", 1, "GIBIBYTES", start},
                       {"recover", 2, "GIBIBYTES FAULTS", recover},
                       {"reaching", 0, "", recover_with_argument},
                       {"hang", 2, "DEADLINE_MS HANGS", hang},
                       {"long_kernel", 2, "MILLISECONDS IS_UNEVEN", long_kernel},
                       {"queue", 1, "WAITS_FOR_EACH", queue_kernels},
                       {"save", 1, "KIBIBYTES", copies},
                       {"first_save", 1, "KIBIBYTES", first_copy},
                       {"long_loop", 1, "MILLISECONDS", whole_loop},
                       {"buffers", 1, "SMALLER_COUNT", scale_buffers},
                       {"streams", 1, "SMALLER_COUNT", scale_streams},
                       {"modules", 1, "SMALLER_COUNT", scale_modules}});
}
