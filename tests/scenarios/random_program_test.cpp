// A random program, one call at a time over several threads, that is judged by the values it gets.

#include <memory>
#include <numeric>
#include <random>

#include "graphs.hpp"
#include "jobs.hpp"

namespace scenario::jobs {
namespace {

/// The parameters of a node that runs `derive`.
struct Derivation {
  CUDA_KERNEL_NODE_PARAMS node(CUfunction function) {
    pointers = {&data, &copy, &input, &amount};
    return {function, 1, 1, 1, 1, 1, 1, 0, pointers.data(), nullptr, nullptr, nullptr};
  }

  CUdeviceptr data;
  unsigned* copy;
  CUdeviceptr input;
  unsigned amount;
  std::array<void*, 4> pointers{};
};

void deliver(void* data) {
  const Job& job = *static_cast<const Job*>(data);
  // An input that is missing must not look like a function that never ran.
  const unsigned value = job.input->value();
  std::atomic_ref(*job.result).store(value == unwritten ? 0 : value, std::memory_order_relaxed);
}

class Program {
 public:
  Program(unsigned seed, bool has_faults) : random_(seed) {
    board::set_schedule_seed(seed);
    board::set_lag(std::array<size_t, 4>{0, 3, 12, 1000}[below(4)]);
    for (size_t left = has_faults ? 1 + below(3) : 0; left > 0; --left)
      fault_steps_.push_back(below(steps - 30));
    std::sort(fault_steps_.rbegin(), fault_steps_.rend());

    EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&results_), most_jobs * sizeof *results_));
    std::fill_n(results_, most_jobs, unwritten);
    EXPECT_OK(cuMemAlloc(&words_, (most_jobs + 1) * sizeof(unsigned)));
    EXPECT_OK(cuMemsetD32(words_, 0, most_jobs + 1));
    for (size_t i = 1; i < streams_.size(); ++i)
      streams_[i].handle = new_stream(is_blocking(i) ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
    for (Event& event : events_) event.handle = new_event();
    for (size_t i = 0; i < graphs_.size(); ++i) build_graph(i);
    EXPECT_OK(cuCtxSynchronize());
    for (Thread& thread : threads_) replace(thread);
  }

  void run() {
    for (step_ = 0; step_ < steps && !testing::Test::HasFailure(); ++step_) {
      Thread& thread = threads_[below(threads_.size())];
      if (below(25) == 0) replace(thread);
      on(thread, [&] { step(); });
      expect_good_deliveries();
    }
    if (!testing::Test::HasFailure()) finish();
    EXPECT_FALSE(testing::Test::HasFailure()) << "The calls were:" << log_;
  }

 private:
  static constexpr size_t steps = 150;

  struct Stream {
    CUstream handle = nullptr;
    Cover cover;
  };

  struct Event {
    CUevent handle = nullptr;
    Cover cover;
  };

  struct Graph {
    CUgraphExec executable = nullptr;
    CUgraphNode kernel = nullptr;
    Cover last_launch;
  };

  struct Thread {
    size_t number = 0;
    std::unique_ptr<Worker> worker;
  };

  /// Stream 0 is the legacy one.
  static bool is_blocking(size_t stream) { return stream < 3; }

  /// The first graph ends by recording the first event.
  static bool records_event(size_t graph) { return graph == 0; }

  static std::string named(const char* kind, size_t number) { return kind + std::to_string(number); }

  size_t below(size_t limit) { return random_() % limit; }

  /// With no job, a word that stays 0.
  CUdeviceptr word_of(const Job* job) const {
    return words_ + (job != nullptr ? job->number : most_jobs) * sizeof(unsigned);
  }

  void build_graph(size_t index) {
    Graph& it = graphs_[index];
    CUgraph graph = new_graph();
    Derivation unused{words_, results_, words_, 0};
    const CUDA_KERNEL_NODE_PARAMS node = unused.node(derive_);
    EXPECT_OK(cuGraphAddKernelNode(&it.kernel, graph, nullptr, 0, &node));
    CUgraphNode record = nullptr;
    if (records_event(index))
      EXPECT_OK(cuGraphAddEventRecordNode(&record, graph, &it.kernel, 1, events_[0].handle));
    it.executable = instantiate(graph);
  }

  void replace(Thread& thread) {
    if (thread.worker) {
      log_ += named("\nthread ", thread.number) + " ends";
      known_.end_thread(thread.number);
    }
    thread = {known_.add_thread(), std::make_unique<Worker>(gpu_.context)};
  }

  void on(Thread& thread, const std::function<void()>& calls) {
    thread_ = thread.number;
    thread.worker->run(calls);
  }

  void step() {
    const size_t stream = below(streams_.size());
    const size_t event = below(events_.size());
    const size_t choice = below(100);
    if (choice < 28) {
      compute(stream);
      if (below(2) == 0) record(event, stream);
    } else if (choice < 36) {
      follow(stream, event);
      compute(stream, known_.collectable(thread_, events_[event].cover));
    } else if (choice < 39) {
      follow(stream, event);
    } else if (choice < 44) {
      record(event, stream);
    } else if (choice < 50) {
      launch_graph(below(graphs_.size()), stream);
    } else if (choice < 56) {
      call_host_function(stream);
    } else if (choice < 66) {
      read_back(stream);
    } else if (choice < 78) {
      wait_for_stream(stream);
    } else if (choice < 88) {
      wait_for_event(event);
    } else if (choice < 90) {
      wait_for_context();
    } else if (choice < 95) {
      ignore_wait(stream, event);
    } else if (choice < 98) {
      renew(stream, event);
    } else {
      allocate_and_free();
    }
  }

  // What each call covers, and what its result tells the thread.

  /// What the next work on the stream will be behind.
  Cover ahead_of(size_t stream) const {
    Cover cover = streams_[stream].cover;
    for (size_t other = 0; is_blocking(stream) && is_blocking(other); ++other) {
      if (stream == 0 || other == 0) cover.add(streams_[other].cover.implied());
    }
    return cover;
  }

  /// CUDA doesn't say whether a wait for a blocking stream covers later work on the legacy stream. So an
  /// error from that wait stands for the work, and a success does not.
  Cover cover_of(size_t stream) const { return stream == 0 ? ahead_of(0) : streams_[stream].cover; }
  Cover whole_context() const { return {known_.queued(), known_.queued(), {}}; }

  /// The log ends at the first failure.
  void log(const std::string& call) {
    if (!testing::Test::HasFailure()) log_ += named("\nthread ", thread_) + ": " + call;
  }

  bool check(const std::string& call, CUresult result, const Set& covered) {
    log(result == CUDA_SUCCESS ? call : call + " -> " + name_of(result));
    if (result == CUDA_SUCCESS) return true;
    EXPECT_RESULT(result, faults_ != 0 ? illegal_address : CUDA_SUCCESS);
    known_.add_error(thread_, covered);
    ++errors_;
    return false;
  }

  /// For a call that neither waits nor queues a job. It is made again if it fails.
  void insist(const std::string& call, const std::function<CUresult()>& make) {
    for (size_t tries = 1; !check(call, make(), {}) && !testing::Test::HasFailure(); ++tries) {
      EXPECT_TRUE(known_.has_ignored_a_wait(thread_)) << "An error from a call that covers no work";
      EXPECT_LT(tries, 3U) << "A call fails again and again";
    }
  }

  bool check_wait(const std::string& call, CUresult result, const Cover& cover, const Set& may_cover = {}) {
    if (!check(call, result, cover.all | may_cover)) return false;
    if (const Job* job = known_.collect(thread_, cover)) {
      ADD_FAILURE() << "A false success: " << describe(*job) << " of thread " << job->thread
                    << (job->value() == unwritten ? " never ran" : " has a wrong value");
    }
    return true;
  }

  bool check_queued(const std::string& call, CUresult result, const Job& job, size_t stream,
                    const Cover& after = {}) {
    Cover cover = ahead_of(stream);
    cover.add(after);
    if (!check(call + " " + describe(job) + named(" on stream ", stream), result, cover.all)) {
      refused_.push_back(&job);
      return false;
    }
    known_.add_queued(job);
    const Set itself = Set().set(job.number);
    cover.add({itself, itself, itself});
    streams_[stream].cover = cover;
    return true;
  }

  static std::string describe(const Job& job) {
    return named("job ", job.number) + (job.input != nullptr ? named(" from job ", job.input->number) : "");
  }

  /// One of the latest kernels' jobs among these, or null.
  const Job* choose(const Set& among) {
    const Job* chosen = nullptr;
    for (size_t number = known_.jobs().size(); number-- > 0;) {
      if (!among[number] || !kernels_[number]) continue;
      chosen = &known_.jobs()[number];
      if (below(3) != 0) break;
    }
    return chosen;
  }

  /// The jobs that new work on the stream may use.
  Set usable_on(size_t stream) const {
    return known_.collectable(thread_, ahead_of(stream)) & (known_.own(thread_) | ~known_.given_up());
  }

  const Job* choose_result(size_t stream) {
    return choose(known_.inputs(thread_, known_.collectable(thread_, ahead_of(stream))));
  }

  // The calls.

  /// `awaited` are the jobs of an event that the thread has just put the stream behind.
  std::pair<const Job&, Derivation> prepare_kernel(size_t stream, const Set& awaited) {
    const Set ordered = usable_on(stream);
    const Job* input = step_ == steps || below(5) == 0
                           ? nullptr
                           : choose(known_.inputs(thread_, awaited.any() ? awaited : ordered));
    const unsigned amount = 1 + below(1000);
    const Job& job = known_.make_job(thread_, input, amount, results_);
    kernels_.set(job.number);
    known_.add_new_work(streams_[stream].cover);

    Derivation derivation{word_of(&job), job.result, word_of(input), amount};
    if (!fault_steps_.empty() && fault_steps_.back() <= step_) {
      fault_steps_.pop_back();
      ++faults_;
      derivation.input = nowhere;
      log_ += named("\n  (job ", job.number) + " will fault)";
    }
    return {job, derivation};
  }

  void compute(size_t stream, const Set& awaited = {}) {
    const auto [job, it] = prepare_kernel(stream, awaited);
    check_queued("launch", launch(derive_, streams_[stream].handle, it.data, it.copy, it.input, it.amount),
                 job, stream);
  }

  void launch_graph(size_t index, size_t stream) {
    Graph& graph = graphs_[index];
    auto [job, derivation] = prepare_kernel(stream, {});
    const CUDA_KERNEL_NODE_PARAMS node = derivation.node(derive_);
    const size_t errors = errors_;
    insist(named("update graph ", index),
           [&] { return cuGraphExecKernelNodeSetParams(graph.executable, graph.kernel, &node); });
    // An error has put the job's input in doubt.
    if (errors_ != errors) return;
    const CUresult result = cuGraphLaunch(graph.executable, streams_[stream].handle);
    if (!check_queued(named("launch graph ", index) + " for", result, job, stream, graph.last_launch)) return;
    graph.last_launch = streams_[stream].cover.implied();
    if (records_event(index)) events_[0].cover = known_.pass_on(thread_, streams_[stream].cover);
  }

  void call_host_function(size_t stream) {
    const Job* input = choose(known_.inputs(thread_, usable_on(stream)));
    if (input == nullptr) return;
    Job& job = known_.make_job(thread_, input, 0, results_);
    known_.add_new_work(streams_[stream].cover);
    deliveries_.push_back(&job);
    check_queued("host function", cuLaunchHostFunc(streams_[stream].handle, deliver, &job), job, stream);
  }

  void read_back(size_t stream) {
    const Job* input = choose_result(stream);
    if (input == nullptr) return;
    CUstream handle = streams_[stream].handle;
    if (below(2) == 0) {
      const Job& job = known_.make_job(thread_, input, 0, results_);
      check_queued("copy", cuMemcpyDtoHAsync(job.result, word_of(input), sizeof(unsigned), handle), job,
                   stream);
      return;
    }
    // A copy to pageable memory is a wait.
    unsigned value = unwritten;
    const CUresult result = stream == 0 ? cuMemcpyDtoH(&value, word_of(input), sizeof value)
                                        : cuMemcpyDtoHAsync(&value, word_of(input), sizeof value, handle);
    if (!check_wait(named("read job ", input->number) + named(" on stream ", stream), result,
                    ahead_of(stream)))
      return;
    EXPECT_EQ(value, input->expected) << "A false success: a wrong value was read";
  }

  void record(size_t event, size_t stream) {
    insist(named("record event ", event) + named(" on stream ", stream),
           [&] { return cuEventRecord(events_[event].handle, streams_[stream].handle); });
    streams_[stream].cover = ahead_of(stream);
    events_[event].cover = known_.pass_on(thread_, streams_[stream].cover);
  }

  void follow(size_t stream, size_t event) {
    insist(named("put stream ", stream) + named(" behind event ", event),
           [&] { return cuStreamWaitEvent(streams_[stream].handle, events_[event].handle, 0); });
    streams_[stream].cover = ahead_of(stream);
    // The wait is the start of a new job.
    known_.add_new_work(streams_[stream].cover);
    streams_[stream].cover.add(known_.pass_on(thread_, events_[event].cover));
  }

  /// A poll may be given up before it has an answer.
  void wait_or_poll(const std::string& what, const Cover& cover, const Set& may_cover,
                    const std::function<CUresult()>& wait, const std::function<CUresult()>& query) {
    const size_t way = step_ == steps ? below(2) : below(3);
    const CUresult result = way == 0 ? wait() : way == 1 ? poll(query) : query();
    if (result != CUDA_ERROR_NOT_READY)
      check_wait((way == 0 ? "wait for " : "poll ") + what, result, cover, may_cover);
  }

  void wait_for_stream(size_t stream) {
    CUstream handle = streams_[stream].handle;
    wait_or_poll(
        named("stream ", stream), cover_of(stream), ahead_of(stream).all,
        [=] { return cuStreamSynchronize(handle); }, [=] { return cuStreamQuery(handle); });
  }

  void wait_for_event(size_t event) {
    CUevent handle = events_[event].handle;
    wait_or_poll(
        named("event ", event), events_[event].cover, {}, [=] { return cuEventSynchronize(handle); },
        [=] { return cuEventQuery(handle); });
  }

  void wait_for_context() { check_wait("wait for the context", cuCtxSynchronize(), whole_context()); }

  /// Each call stands as a statement, so that the machine code too discards its result.
  void ignore_wait(size_t stream, size_t event) {
    if (const size_t choice = below(5); choice < 2) {
      cuStreamSynchronize(streams_[stream].handle);
      known_.add_ignored_wait(thread_, ahead_of(stream).all);
      log(named("ignore a wait for stream ", stream));
    } else if (choice < 4) {
      cuEventSynchronize(events_[event].handle);
      known_.add_ignored_wait(thread_, events_[event].cover.all);
      log(named("ignore a wait for event ", event));
    } else {
      cuCtxSynchronize();
      known_.add_ignored_wait(thread_, known_.queued());
      log("ignore a wait for the context");
    }
  }

  /// A handle is not used again after a destroy that failed, since that may have destroyed it.
  void renew(size_t stream, size_t event) {
    if (!is_blocking(stream)) {
      check(named("destroy stream ", stream), cuStreamDestroy(streams_[stream].handle), {});
      streams_[stream] = {};
      insist("create it again",
             [&] { return cuStreamCreate(&streams_[stream].handle, CU_STREAM_NON_BLOCKING); });
    } else if (event != 0) {
      check(named("destroy event ", event), cuEventDestroy(events_[event].handle), {});
      events_[event] = {};
      insist("create it again", [&] { return cuEventCreate(&events_[event].handle, 0); });
    }
  }

  void allocate_and_free() {
    CUdeviceptr memory = 0;
    insist("allocate", [&] { return cuMemAlloc(&memory, page); });
    const CUresult result = cuMemFree(memory);
    // A real driver may wait here, and doesn't promise to. A free collects no other thread's jobs.
    if (is_simulated()) {
      check_wait("free", result, {known_.queued(), {}, {}});
    } else {
      check("free", result, known_.queued());
    }
  }

  // The end.

  /// New work on every stream, with every sort of wait. Says whether all of it succeeded.
  bool does_new_work() {
    const size_t errors = errors_;
    for (Thread& thread : threads_) {
      on(thread, [&] {
        for (size_t stream = 0; stream < streams_.size(); ++stream) {
          const size_t event = stream % events_.size();
          compute(stream);
          record(event, stream);
          wait_for_event(event);
          follow((stream + 1) % streams_.size(), event);
          wait_for_stream(stream);
        }
        launch_graph(below(graphs_.size()), below(streams_.size()));
        call_host_function(below(streams_.size()));
        wait_for_context();
      });
    }
    return errors_ == errors;
  }

  void finish() {
    fault_steps_.clear();
    // The first round may meet the last fault, and the second the work that was dropped before that was seen.
    bool is_over = false;
    for (int round = 0; round < 3 && !is_over; ++round) {
      log_ += "\n  (new work)";
      is_over = does_new_work();
      if (testing::Test::HasFailure()) return;
    }
    EXPECT_TRUE(is_over) << "The errors don't end";
    EXPECT_LE(errors_, faults_ * known_.threads() * (streams_.size() + events_.size()));
    for (Thread& thread : threads_) replace(thread);
    EXPECT_TRUE(does_new_work()) << "New threads get errors for new work";

    expect_good_deliveries();
    for (const Job* job : refused_)
      EXPECT_EQ(job->value(), unwritten) << describe(*job) << " ran, though its call failed";
    for (const Reported& fault : switches()) EXPECT_TRUE(fault.recovered) << fault.reason;
  }

  void expect_good_deliveries() const {
    for (const Job* job : deliveries_) {
      const unsigned value = job->value();
      EXPECT_TRUE(value == unwritten || value == job->expected)
          << "A host function delivered a wrong value: " << describe(*job);
    }
  }

  std::mt19937 random_;
  Gpu gpu_;
  CUfunction derive_ = gpu_.kernel("derive");
  unsigned* results_ = nullptr;
  CUdeviceptr words_ = 0;  // On the GPU, for the jobs in `kernels_`.
  std::array<Stream, 6> streams_;
  std::array<Event, 4> events_;
  std::array<Graph, 2> graphs_;
  std::array<Thread, 3> threads_;

  Knowledge known_;
  Set kernels_;
  std::vector<const Job*> deliveries_;
  std::vector<const Job*> refused_;
  std::vector<size_t> fault_steps_;  // The next is last.
  size_t step_ = 0;
  size_t thread_ = 0;
  size_t faults_ = 0;
  size_t errors_ = 0;
  std::string log_;
};

void run_programs(const std::vector<unsigned>& seeds, bool has_faults) {
  std::string failures;
  for (const unsigned seed : seeds) {
    const int status = in_child([=] {
      alarm(60);  // So that a hang names its seed.
      // Tracing is left to turn itself on, or is on from the start, or never.
      set_option("UNSTICK_TRACE", std::array{"", "1", "0"}[seed % 3]);
      SCOPED_TRACE("seed " + std::to_string(seed));
      // Never destroyed: after a failure, host functions may still be reading the jobs.
      (new Program(seed, has_faults))->run();
      return 0;
    });
    if (status != 0) failures += " " + std::to_string(seed) + " (status " + std::to_string(status) + ")";
  }
  // Not sooner, since each child would inherit the failure.
  EXPECT_TRUE(failures.empty()) << "These seeds failed:" << failures;
}

/// For other programs, run with --gtest_random_seed=N.
std::vector<unsigned> seeds_from(unsigned first, unsigned count) {
  std::vector<unsigned> seeds(count / thinning);
  std::iota(seeds.begin(), seeds.end(), first + GTEST_FLAG_GET(random_seed) * 40);
  return seeds;
}

TEST(PlainRandomProgram, GetsEveryValue) { run_programs(seeds_from(1, 8), false); }

// At most three faults each, since a real one is slow.
TEST(RandomProgram, KeepsThePromises) { run_programs(seeds_from(1, 8), true); }

TEST(RandomProgramOnSim, KeepsThePromises) { run_programs(seeds_from(9, 32), true); }

// Each has a rare order: through the legacy stream or a shared graph, or of work on another thread's loss.
TEST(RareProgramOnSim, KeepsThePromises) {
  run_programs({993, 1084, 1261, 1622, 1714, 1836, 2213, 2310, 2542, 2679, 2940}, true);
}

}  // namespace
}  // namespace scenario::jobs
