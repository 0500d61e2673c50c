// Random calls and faults over several threads and streams, one call at a time, judged by model.hpp.

#include <memory>
#include <random>

#include "harness.hpp"
#include "model.hpp"

namespace scenario {
namespace {

/// Each piece of work adds 1 to a cell of its own in pinned memory, which the test reads with no call.
class Walk {
 public:
  explicit Walk(unsigned seed) : random_(seed) {
    board::set_lag(std::array<size_t, 4>{0, 1, 4, 100}[below(4)]);
    EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&cells_), Model::most_work * sizeof *cells_));
    std::fill_n(cells_, Model::most_work, 0);
    for (size_t i = 1; i < Model::streams; ++i) {
      streams_[i] = new_stream(Model::is_blocking(i) ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
    }
    for (CUevent& event : events_) event = new_event();
    for (auto& worker : workers_) worker = std::make_unique<Worker>(gpu_.context);
  }

  void run(size_t steps) {
    for (size_t i = 0; i < steps && !testing::Test::HasFailure(); ++i) {
      const size_t thread = below(Model::threads);
      log_ += "\nthread " + std::to_string(thread) + ": ";
      workers_[thread]->run([&] { step(thread); });
      EXPECT_FALSE(model_.ran_on_a_failed_result(ran()));
    }
    for (const Reported& fault : report()) EXPECT_TRUE(fault.recovered) << fault.reason;
    EXPECT_FALSE(testing::Test::HasFailure()) << "The steps were:" << log_;
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }

  Model::Set ran() const {
    Model::Set seen;
    for (size_t i = 0; i < model_.next_work(); ++i) {
      if (cells_[i] > 1) ADD_FAILURE() << "work " << i << " ran twice";
      seen[i] = cells_[i] != 0;
    }
    return seen;
  }

  void step(size_t thread) {
    const size_t choice = below(100);
    const size_t stream = below(Model::streams);
    const size_t event = below(Model::events);
    if (choice < 60) {
      queue(choice, stream, event);
    } else if (choice < 64) {
      log_ += "allocate and free";
      CUdeviceptr memory = 0;
      EXPECT_OK(cuMemAlloc(&memory, 4));
      EXPECT_OK(cuMemFree(memory));
      notice_fault();
    } else if (choice < 86) {
      log_ += "wait for stream " + std::to_string(stream);
      const auto query = [&] { return cuStreamQuery(streams_[stream]); };
      judge(thread, {Model::Scope::stream, stream},
            choice % 2 == 0 ? cuStreamSynchronize(streams_[stream]) : poll(query));
    } else if (choice < 95) {
      log_ += "wait for event " + std::to_string(event);
      judge(thread, {Model::Scope::event, event}, cuEventSynchronize(events_[event]));
    } else {
      log_ += "wait for the context";
      judge(thread, {Model::Scope::context}, cuCtxSynchronize());
    }
  }

  void queue(size_t choice, size_t stream, size_t event) {
    unsigned* cell = cells_ + model_.next_work();
    log_ += "stream " + std::to_string(stream) + ", work " + std::to_string(model_.next_work()) + ": ";
    if (choice < 5) {
      log_ += "crash";
      model_.queue(stream);
      EXPECT_OK(launch(add_, streams_[stream], nowhere, 1U, 1U));
    } else if (choice < 40) {
      log_ += choice < 30 ? "launch" : "memset";
      model_.queue(stream);
      EXPECT_OK(choice < 30 ? launch(add_, streams_[stream], cell, 1U, 1U)
                            : cuMemsetD32Async(address_of(cell), 1, 1, streams_[stream]));
    } else if (choice < 52) {
      log_ += "record event " + std::to_string(event);
      model_.record(event, stream);
      EXPECT_OK(cuEventRecord(events_[event], streams_[stream]));
    } else {
      log_ += "await event " + std::to_string(event);
      model_.wait_event(stream, event);
      EXPECT_OK(cuStreamWaitEvent(streams_[stream], events_[event], 0));
    }
    notice_fault();
  }

  void notice_fault() {
    const int64_t copies = board::count(board::Live::start);
    if (std::exchange(copies_, copies) == copies) return;
    log_ += " (fault noticed)";
    model_.fault_noticed();
  }

  void judge(size_t thread, Model::Scope scope, CUresult result) {
    notice_fault();
    log_ += " -> " + name_of(result);
    if (result != CUDA_SUCCESS) EXPECT_RESULT(result, illegal_address);
    EXPECT_EQ(model_.wait(thread, scope, result != CUDA_SUCCESS, ran()), "");
  }

  std::mt19937 random_;
  Gpu gpu_;
  CUfunction add_ = gpu_.kernel("add");
  int64_t copies_ = board::count(board::Live::start);
  unsigned* cells_ = nullptr;
  std::array<CUstream, Model::streams> streams_{};
  std::array<CUevent, Model::events> events_{};
  std::array<std::unique_ptr<Worker>, Model::threads> workers_;
  Model model_;
  std::string log_;
};

// For other walks, run the program with --gtest_random_seed=N.
TEST(RandomWalkOnSim, KeepsThePromises) {
  constexpr unsigned walks = 100 / thinning;
  const unsigned first = GTEST_FLAG_GET(random_seed) * walks;
  for (unsigned seed = first; seed < first + walks; ++seed) {
    const int status = in_child([seed] {
      // Tracing is left to turn itself on, or is on from the start, or never.
      set_option("UNSTICK_TRACE", std::array{"", "1", "0"}[seed % 3]);
      Walk(seed).run(Model::most_work - 1);
      return 0;
    });
    ASSERT_EQ(status, 0) << "seed " << seed;
  }
}

}  // namespace
}  // namespace scenario
