// The library, called as a program on the CUDA runtime calls it.

#include <cublas_v2.h>
#include <dlfcn.h>
#include <unstick/unstick.hpp>

#include <atomic>
#include <future>
#include <thread>
#include <typeinfo>

#include "kernels/library.hpp"
#include "vectors.hpp"

namespace {

using namespace std::chrono_literals;
using State = unstick::Health::State;

void expect_in(const std::string& text, const char* part, int line = __builtin_LINE()) {
  const CalledFrom caller(__FILE__, line);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text);
}

/// Returns what `call` throws, which must be of just that type and leave no error in the runtime.
template <typename Exception, typename Call>
Exception expect_thrown(const Call& call, int line = __builtin_LINE()) {
  const CalledFrom caller(__FILE__, line);
  try {
    call();
  } catch (const std::exception& thrown) {
    std::printf("line %d: %s\n", line, thrown.what());
    EXPECT_TRUE(typeid(thrown) == typeid(Exception))
        << "expected " << typeid(Exception).name() << ", saw " << typeid(thrown).name();
    OK(cudaGetLastError());
    return static_cast<const Exception&>(thrown);
  }
  ADD_FAILURE() << "expected " << typeid(Exception).name() << ", but nothing was thrown";
  std::abort();  // The failure has ended the process.
}

unstick::Event expect_event(const unstick::Error& error, const char* kind, int line = __builtin_LINE()) {
  if (!error.event()) ADD_FAILURE_AT(__FILE__, line) << "no event with '" << error.what() << "'";
  expect_in(error.event()->kind, kind, line);
  return *error.event();
}

/// A ramp from 0 that any stream may use.
int* finished_ramp() {
  int* data = device_ramp(0);
  OK(cudaDeviceSynchronize());
  return data;
}

int* table_address() {
  int* table = nullptr;
  OK(cudaGetSymbolAddress(reinterpret_cast<void**>(&table), device_table_symbol()));
  OK(cudaMemcpy(table, ramp(500).data(), bytes, cudaMemcpyHostToDevice));
  return table;
}

/// An allocation, of which an attempt is told only the bytes from `begin` up to `end`.
struct Region {
  static unsigned char original(size_t i) { return i % 251; }

  Region(size_t size, size_t begin, size_t end, bool is_from_pool = false)
      : size(size), begin(begin), end(end) {
    std::vector<unsigned char> values(size);
    for (size_t i = 0; i < size; ++i) values[i] = original(i);
    OK(is_from_pool ? cudaMallocAsync(&data, size, nullptr) : cudaMalloc(&data, size));
    OK(cudaMemcpy(data, values.data(), size, cudaMemcpyHostToDevice));
  }

  unstick::Buffer named() const { return {data + begin, end - begin}; }

  void expect_rolled_back(size_t bytes_scribbled) const {
    const std::vector<unsigned char> seen = download(data, size);
    for (size_t i = 0; i < size; ++i) {
      const int expected = i < bytes_scribbled && (i < begin || i >= end) ? scribbled : original(i);
      EXPECT_EQ(seen[i], expected) << "byte " << i << " of " << size << ", with " << begin << " up to " << end
                                   << " named";
    }
  }

  size_t size, begin, end;
  unsigned char* data = nullptr;
};

TEST(Library, rollback) {
  const std::vector<Region> overwritten = {
      {1, 0, 1}, {4099, 0, 4099}, {10'000, 333, 7778}, {70'001, 5, 69'998, true}};
  const Region halved(3'000'001, 1001, 3'000'001);
  const int* other_values = device_ramp(900);
  int* table = table_address();
  std::vector<unstick::Buffer> buffers = {halved.named(), {table, count}};
  for (const Region& each : overwritten) buffers.push_back(each.named());

  const auto work = [&] {
    OK(cudaMemcpyAsync(table, other_values, bytes, cudaMemcpyDeviceToDevice));
    for (const Region& each : overwritten) configured(scribble, 1, count)(each.data, each.size, nullptr);
    configured(scribble, 1, count)(halved.data, halved.size / 2, nowhere);
  };
  const auto thrown = expect_thrown<unstick::Fault>([&] { unstick::attempt(buffers, work); });
  const unstick::Event event = expect_event(thrown, "fault");
  expect_in(event.error, "CUDA_ERROR_ILLEGAL_ADDRESS");
  EXPECT_TRUE(event.recovered);

  for (const Region& each : overwritten) each.expect_rolled_back(each.size);
  halved.expect_rolled_back(halved.size / 2);
  expect_ramp(table, 500);
}

void overwrite_table_and_fault() {
  int* table = table_address();
  unstick::attempt({{table, count}}, [&] {
    configured(scribble, 1, count)(reinterpret_cast<unsigned char*>(table), bytes / 2, nowhere);
  });
}

TEST(Library, variable) {
  expect_thrown<unstick::Fault>(overwrite_table_and_fault);
  std::vector<int> seen(count);
  OK(cudaMemcpyFromSymbol(seen.data(), device_table_symbol(), bytes));
  expect_host_ramp(seen.data(), 500);
}

TEST(Library, retry) {
  int* data = device_ramp(0);
  int tries = 0;
  const auto work = [&] {
    configured(add, 1, count)(data, 1);
    if (++tries == 1) configured(store_at, 1, 1)(nowhere);
    configured(add, 1, count)(data, 10);
  };
  unstick::attempt({{data, count}}, work, {.retries = 3});
  EXPECT_EQ(tries, 2);
  OK(cudaGetLastError());
  OK(cudaDeviceSynchronize());
  expect_ramp(data, 11);
}

struct OwnError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

TEST(Library, own_check) {
  const auto check = [](cudaError_t error) {
    if (error != cudaSuccess) throw OwnError(cudaGetErrorName(error));
  };
  int* data = device_ramp(0);
  int tries = 0;
  const auto fault_twice = [&] {
    configured(add, 1, count)(data, 1);
    if (++tries <= 2) configured(store_at, 1, 1)(nowhere);
    check(cudaDeviceSynchronize());
    configured(add, 1, count)(data, 10);
  };
  expect_thrown<unstick::Fault>([&] { unstick::attempt({{data, count}}, fault_twice); });
  expect_ramp(data, 0);
  unstick::attempt({{data, count}}, fault_twice, {.retries = 1});
  EXPECT_EQ(tries, 3);
  expect_ramp(data, 11);

  const auto fail_without_fault = [&] {
    ++tries;
    configured(add, 1, count)(data, 100);
    check(cudaSetDevice(-1));
  };
  expect_thrown<OwnError>([&] { unstick::attempt({{data, count}}, fail_without_fault, {.retries = 3}); });
  EXPECT_EQ(tries, 4);
  expect_ramp(data, 11);
}

/// Retries an n x k times k x n product on one handle. Every sum is a whole number that a float holds.
void retry_product(int n, int k) {
  const float one = 1;
  const float *a = device_floats(n * k, 1), *b = device_floats(n * k, 2);
  float* sum = device_floats(n * n, 1);
  const cudaStream_t stream = independent_stream();
  cublasHandle_t handle;
  OK(cublasCreate(&handle));
  OK(cublasSetStream(handle, stream));
  OK(cudaDeviceSynchronize());

  int tries = 0;
  const auto accumulate = [&](const float* left) {
    return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, k, &one, left, n, b, k, &one, sum, n);
  };
  const auto work = [&] {
    OK(accumulate(a));
    return accumulate(++tries == 1 ? reinterpret_cast<float*>(nowhere) : a);
  };
  unstick::attempt({{sum, n * n}}, work, {.stream = stream, .retries = 1});
  EXPECT_EQ(tries, 2);
  expect_all(sum, n * n, 1 + 2 * 2 * k);
  OK(cublasDestroy(handle));
}

TEST(Library, cublas) { retry_product(64, 64); }

/// A shape for which cuBLAS may split the sum between blocks, through the handle's workspace.
TEST(Library, cublas_split_sum) { retry_product(32, 1 << 16); }

TEST(Library, cublas_scalar) {
  constexpr int length = 1 << 20;
  const float* twos = device_floats(length, 2);
  cublasHandle_t handle;
  OK(cublasCreate(&handle));
  float dot = 0;
  OK(cublasSdot(handle, length, twos, 1, twos, 1, &dot));
  int tries = 0;
  const auto work = [&] {
    if (++tries == 1) {
      configured(store_at, 1, 1)(nowhere);
      EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    }
    dot = 0;
    return cublasSdot(handle, length, twos, 1, twos, 1, &dot);
  };
  unstick::attempt({}, work, {.retries = 1});
  EXPECT_EQ(tries, 2);
  EXPECT_EQ(dot, 4 * length);
  OK(cublasDestroy(handle));
}

TEST(Library, second_stream) {
  int* data = finished_ramp();
  const cudaStream_t stream = independent_stream(), side = independent_stream();
  cudaEvent_t forked, joined;
  OK(cudaEventCreate(&forked));
  OK(cudaEventCreate(&joined));
  int tries = 0;
  const auto fork_and_join = [&] {
    configured(add, 1, count, 0, stream)(data, 1);
    OK(cudaEventRecord(forked, stream));
    OK(cudaStreamWaitEvent(side, forked));
    configured(add, 1, count, 0, side)(data, 10);
    if (++tries == 1) configured(store_at, 1, 1, 0, side)(nowhere);
    OK(cudaEventRecord(joined, side));
    OK(cudaStreamWaitEvent(stream, joined));
    configured(add, 1, count, 0, stream)(data, 100);
  };
  unstick::attempt({{data, count}}, fork_and_join, {.stream = stream, .retries = 1});
  EXPECT_EQ(tries, 2);
  OK(cudaEventQuery(joined));
  OK(cudaStreamQuery(side));
  expect_ramp(data, 111);

  const auto never_join = [&] {
    configured(add, 1, count, 0, side)(data, 1000);
    configured(spin, 1, 1, 0, side)(50);
    configured(store_at, 1, 1, 0, side)(nowhere);
  };
  expect_thrown<unstick::Fault>([&] { unstick::attempt({{data, count}}, never_join, {.stream = stream}); });
  expect_ramp(data, 111);
}

TEST(Library, timeout) {
  int* data = device_ramp(0);
  const auto work = [&] {
    const double deadline = unstick::device_limits().deadline;
    EXPECT_LT(std::abs(deadline - 0.3), 1e-6) << "the deadline in force is " << deadline << " s";
    configured(add_and_hang, 1, count)(data);
  };
  const auto thrown = expect_thrown<unstick::Timeout>([&] {
    unstick::attempt({{data, count}}, work, {.deadline = 300ms});
  });
  expect_in(expect_event(thrown, "deadline").kernel, "add_and_hang(");
  expect_in(thrown.what(), "add_and_hang(");
  expect_ramp(data, 0);

  // Neither a launch from before an attempt nor one from after it has that deadline.
  const cudaStream_t stream = independent_stream(), outside = independent_stream();
  configured(spin, 1, 1, 0, outside)(900);
  unstick::attempt({{data, count}}, [&] { configured(add, 1, count, 0, stream)(data, 1); },
                   {.stream = stream, .deadline = 300ms});
  configured(spin, 1, 1, 0, stream)(900);
  OK(cudaDeviceSynchronize());
  expect_ramp(data, 1);
}

TEST(Library, refused_launch) {
  int* data = device_ramp(0);
  int tries = 0;
  const auto work = [&] {
    ++tries;
    configured(store_at, 1, 2048)(data);
    configured(add, 1, count)(data, 1);
  };
  const auto thrown = expect_thrown<unstick::LaunchRefused>([&] {
    unstick::attempt({{data, count}}, work, {.retries = 3});
  });
  expect_in(expect_event(thrown, "launch_refused").kernel, "store_at(");
  EXPECT_EQ(tries, 1);
  expect_ramp(data, 0);
}

/// With --memory-limit 256MiB.
TEST(Library, out_of_memory) {
  constexpr size_t limit = 256 << 20;
  EXPECT_EQ(unstick::device_limits().total_bytes, limit);
  int* data = device_ramp(0);
  int tries = 0;
  const auto ask_too_much = [&] {
    ++tries;
    void* scratch = nullptr;
    configured(add, 1, count)(data, 1);
    cudaMalloc(&scratch, limit);
  };
  const auto inside = [&] { unstick::attempt({{data, count}}, ask_too_much, {.retries = 3}); };
  expect_event(expect_thrown<unstick::OutOfMemory>(inside), "out_of_memory");
  EXPECT_EQ(tries, 1);
  expect_ramp(data, 0);

  void* half = workspace(limit / 2);
  const auto save = [&](size_t size) { unstick::attempt({{half, size}}, [&] { ++tries; }); };
  const auto thrown = expect_thrown<unstick::OutOfMemory>([&] { save(limit / 2); });
  expect_in(thrown.what(), "no room to save");
  EXPECT_EQ(tries, 1);
  save(limit * 3 / 8);
  EXPECT_EQ(tries, 2);
  // The saved copy counts only while its attempt lasts.
  workspace(limit * 3 / 8);
}

/// The threads fault in turn, one at a time, while the others go on with their own attempts.
TEST(Library, four_threads) {
  constexpr int threads = 4, attempts_before_fault = 20;
  cudaStream_t streams[threads] = {nullptr, independent_stream(), nullptr};
  OK(cudaStreamCreate(&streams[3]));
  int* sums[threads];
  for (int*& each : sums) each = finished_ramp();
  int attempts[threads] = {}, tries[threads] = {};
  std::atomic<int> turn = 0;

  const auto keep_attempting = [&](int self) {
    const cudaStream_t stream = streams[self];
    for (int in_own_turn = 0; turn < threads; ++attempts[self]) {
      const bool is_guilty = turn == self && ++in_own_turn == attempts_before_fault;
      bool should_fault = is_guilty;
      const auto work = [&] {
        ++tries[self];
        configured(add, 1, count, 0, stream)(sums[self], 1);
        if (std::exchange(should_fault, false)) configured(store_at, 1, 1, 0, stream)(nowhere);
        configured(add, 1, count, 0, stream)(sums[self], 2);
      };
      try {
        unstick::attempt({{sums[self], count}}, work, {.stream = stream, .retries = threads});
      } catch (const unstick::Error& error) {
        ADD_FAILURE() << "thread " << self << ", in the turn of " << turn.load() << ": " << error.what();
      }
      OK(cudaGetLastError());
      if (is_guilty) ++turn;
    }
    OK(cudaStreamSynchronize(stream));
  };
  std::vector<std::thread> running;
  for (int i = 0; i < threads; ++i) running.emplace_back(keep_attempting, i);
  for (std::thread& each : running) each.join();
  for (int i = 0; i < threads; ++i) {
    std::printf("thread %d: %d attempts in %d tries\n", i, attempts[i], tries[i]);
    expect_ramp(sums[i], 3 * attempts[i]);
  }
}

TEST(Library, earlier_work) {
  int *data = finished_ramp(), *other_data = finished_ramp();
  const cudaStream_t stream = independent_stream(), other = independent_stream();
  int tries = 0;
  const auto work = [&] {
    configured(add, 1, count, 0, stream)(data, 1);
    if (++tries == 1) configured(store_at, 1, 1, 0, stream)(nowhere);
  };
  const auto attempt = [&] { unstick::attempt({{data, count}}, work, {.stream = stream, .retries = 3}); };

  configured(add, 1, count, 0, other)(other_data, 1);
  attempt();
  EXPECT_EQ(tries, 2);
  EXPECT_EQ(cudaStreamSynchronize(other), cudaErrorIllegalAddress);
  cudaGetLastError();
  OK(cudaStreamSynchronize(other));
  expect_ramp(data, 1);

  configured(store_at, 1, 1, 0, stream)(nowhere);
  expect_in(expect_thrown<unstick::Fault>(attempt).what(), "earlier work");
  EXPECT_EQ(tries, 2);
  attempt();
  expect_ramp(data, 2);
}

TEST(Library, bad_arguments) {
  int* data = device_ramp(0);
  const auto never = [](auto...) { ADD_FAILURE() << "the work was started"; };
  const auto refuse = [&](unstick::Buffer bad, const char* why) {
    const auto attempt = [&] { unstick::attempt({{data, count}, bad}, never); };
    expect_in(expect_thrown<std::invalid_argument>(attempt).what(), why);
  };
  std::vector<int> on_host = ramp(0);
  refuse({on_host.data(), count}, "is not device memory");
  refuse({pinned_ramp(0), count}, "is pinned host memory");
  refuse({static_cast<int*>(nullptr), count}, "is null");
  refuse({data + 1, count}, "past the end");
  refuse({data, SIZE_MAX / 2}, "past the end");
  int* freed = device_ramp(0);
  OK(cudaFree(freed));
  refuse({freed, count}, "has been freed");
  refuse({table_address(), 16 << 20}, "past the end");

  for (const auto length : {0ms, -1ms}) {
    expect_thrown<std::invalid_argument>([&] { unstick::attempt({}, never, {.deadline = length}); });
    expect_thrown<std::invalid_argument>([&] { unstick::for_each_chunk(1, length, never); });
  }
  expect_ramp(data, 0);
}

/// Each item takes a millisecond or more, which bounds a chunk's size however slow the machine is.
TEST(Library, chunks) {
  constexpr uint64_t items = 640, budget_ms = 10;
  int* data = finished_ramp();
  const cudaStream_t stream = independent_stream();
  uint64_t launched = 0, told = 0, largest = 0;
  const auto launch = [&](uint64_t begin, uint64_t end) {
    EXPECT_TRUE(begin == launched && begin == told && end > begin && end <= items)
        << "the range " << begin << " to " << end << ", with " << launched << " launched and " << told
        << " told";
    launched = end;
    largest = std::max(largest, end - begin);
    configured(spin, 1, 1, 0, stream)(end - begin);
    configured(add_to_range, 1, count, 0, stream)(data, begin, end);
  };
  const auto progress = [&](uint64_t done, uint64_t all) {
    OK(cudaStreamQuery(stream));
    EXPECT_EQ(all, items);
    EXPECT_EQ(told = done, launched);
    return true;
  };
  unstick::for_each_chunk(items, std::chrono::milliseconds(budget_ms), launch, {stream, progress});
  EXPECT_EQ(told, items);
  EXPECT_LE(largest, budget_ms) << "a chunk of " << largest << " ms";
  expect_ramp(data, 1);
}

/// Cancelled, then taken up again until a fault, and then to the end: each item must have been done once.
TEST(Library, chunks_interrupted) {
  int* data = device_ramp(0);
  uint64_t done = 0;
  const auto go_on = [&](uint64_t cancel_from, uint64_t fault_from) {
    const uint64_t first = done;
    const auto launch = [&](uint64_t begin, uint64_t end) {
      if (first + begin >= fault_from) configured(store_at, 1, 1)(nowhere);
      configured(add_to_range, 1, count)(data, first + begin, first + end);
    };
    const auto progress = [&](uint64_t so_far, uint64_t) { return (done = first + so_far) < cancel_from; };
    unstick::for_each_chunk(count - first, 100ms, launch, {.progress = progress});
  };
  constexpr uint64_t never = count + 1, largest_chunk = count / 32;
  expect_thrown<unstick::Cancelled>([&] { go_on(50, never); });
  EXPECT_TRUE(done >= 50 && done < 50 + largest_chunk) << "cancelled after " << done;
  expect_event(expect_thrown<unstick::Fault>([&] { go_on(never, 150); }), "fault");
  EXPECT_TRUE(done >= 150 && done < 150 + largest_chunk) << "a fault after " << done;
  go_on(never, never);
  expect_ramp(data, 1);
}

unstick::Event await(std::promise<unstick::Event>& heard) {
  std::future<unstick::Event> event = heard.get_future();
  EXPECT_EQ(event.wait_for(20s), std::future_status::ready) << "the listener has not returned";
  return event.get();
}

TEST(Library, subscription) {
  int* data = finished_ramp();
  std::promise<unstick::Event> first, second;
  std::promise<void> handled;
  std::atomic<int> calls = 0;
  {
    const unstick::Subscription listening([&](const unstick::Event& event) {
      EXPECT_EQ(++calls, 1);
      handled.get_future().wait();
      const cudaStream_t stream = independent_stream();
      configured(add, 1, count, 0, stream)(data, 1);
      OK(cudaGetLastError());
      OK(cudaStreamSynchronize(stream));
      first.set_value(event);
    });
    fault();
    handled.set_value();
    const unstick::Event event = await(first);
    EXPECT_EQ(event.number, 1U);
    expect_in(event.kernel, "store_at(");
    expect_ramp(data, 1);
  }
  const unstick::Subscription listening([&](const unstick::Event& event) { second.set_value(event); });
  configured(store_at, 1, 2048)(data);
  cudaGetLastError();
  expect_in(await(second).kind, "launch_refused");
  EXPECT_EQ(calls, 1);
}

void expect_health(State state, uint64_t recoveries, int line = __builtin_LINE()) {
  const unstick::Health now = unstick::health();
  if (now.state == state && now.recoveries == recoveries) return;
  ADD_FAILURE_AT(__FILE__, line) << "state " << static_cast<int>(now.state) << " after " << now.recoveries
                                 << " recoveries; " << now.reason;
}

TEST(Library, health) {
  expect_health(State::ready, 0);
  EXPECT_FALSE(unstick::last_event().has_value());
  fault();
  expect_health(State::ready, 1);
  const unstick::Event event = unstick::last_event().value();
  expect_in(event.text, "illegal memory access");
  expect_in(event.json, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

TEST(Library, stuck) {
  EXPECT_TRUE(unstick::health().would_decline.empty());
  OK(cudaFree(nullptr));
  void* link = nullptr;
  const auto begin_link =
      reinterpret_cast<int (*)(unsigned, void*, void*, void**)>(dlsym(RTLD_DEFAULT, "cuLinkCreate_v2"));
  EXPECT_EQ(begin_link(0, nullptr, nullptr, &link), 0);
  expect_in(unstick::health().would_decline, "JIT link");
  try {
    overwrite_table_and_fault();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const unstick::NotRolledBack& thrown) {
    EXPECT_FALSE(expect_event(thrown, "fault").recovered);
  }
  expect_health(State::stuck, 0);
  OK(cudaDeviceReset());
  cudaGetLastError();
  expect_ramp(device_ramp(7), 7);
  expect_health(State::ready, 0);
}

TEST(Library, device_limits) {
  // Before any other call, so the library has to start CUDA itself.
  const unstick::Limits limits = unstick::device_limits();
  cudaDeviceProp gpu;
  OK(cudaGetDeviceProperties(&gpu, 0));
  EXPECT_EQ(limits.multiprocessors, gpu.multiProcessorCount);
  EXPECT_EQ(limits.threads_per_block, gpu.maxThreadsPerBlock);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(limits.block[i], gpu.maxThreadsDim[i]);
    EXPECT_EQ(limits.grid[i], gpu.maxGridSize[i]);
  }
  EXPECT_EQ(limits.registers_per_block, gpu.regsPerBlock);
  EXPECT_EQ(limits.has_watchdog, device_attribute(cudaDevAttrKernelExecTimeout));
  EXPECT_EQ(limits.shared_bytes, gpu.sharedMemPerBlock);
  EXPECT_EQ(limits.shared_bytes_opt_in, gpu.sharedMemPerBlockOptin);
  EXPECT_EQ(limits.constant_bytes, gpu.totalConstMem);
  EXPECT_EQ(limits.total_bytes, gpu.totalGlobalMem);
  EXPECT_EQ(std::isinf(limits.slice), limits.has_watchdog == 0);
  EXPECT_TRUE(std::isinf(limits.deadline));
  expect_thrown<std::invalid_argument>([] { unstick::device_limits(-1); });
}

template <typename... Parameters, typename... Arguments>
int try_largest_block(void (*kernel)(Parameters...), size_t shared_each, Arguments... arguments) {
  const int threads = unstick::largest_block(kernel, shared_each);
  std::printf("%d threads with %zu bytes each\n", threads, shared_each);
  configured(kernel, 1, threads, threads * shared_each)(arguments...);
  OK(cudaGetLastError());
  OK(cudaDeviceSynchronize());
  configured(kernel, 1, threads + 1, (threads + 1) * shared_each)(arguments...);
  EXPECT_NE(cudaGetLastError(), cudaSuccess) << threads + 1 << " threads were accepted";
  return threads;
}

TEST(Library, largest_block) {
  int* data = device_ramp(0);
  const int most = device_attribute(cudaDevAttrMaxThreadsPerBlock);
  EXPECT_EQ(try_largest_block(store_at, 0, data), most);
  EXPECT_EQ(try_largest_block(bounded, 0), 128);
  EXPECT_LT(try_largest_block(hold_registers, 0, data), most) << "the registers set no limit";
  EXPECT_EQ(try_largest_block(store_at, 1000, data), 49);
  OK(cudaFuncSetAttribute(untyped(store_at), cudaFuncAttributeMaxDynamicSharedMemorySize, 60'000));
  EXPECT_EQ(try_largest_block(store_at, 1000, data), 60);

  fault();
  EXPECT_EQ(try_largest_block(store_at, 1000, data), 60);
}

}  // namespace
