// An attempt is all or nothing, and its retries hide no other loss.

#include <atomic>
#include <random>

#include "library.hpp"
#include "stand_ins.hpp"

namespace scenario {
namespace {

using unstick::attempt;

/// A program whose work adds 1 to a word, and then faults for as long as `faults` lasts.
struct Adding {
  void work() {
    ++tries;
    EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
    if (tries <= faults) gpu.crash(stream);
  }

  void run(unsigned retries, const std::function<void()>& instead = nullptr) {
    attempt({words_at(word)}, [&] { instead ? instead() : work(); }, {stream, retries});
  }

  int faults = 0;
  Gpu gpu{};
  CUstream stream = new_stream();
  CUdeviceptr word = new_word(5);
  int tries = 0;
};

TEST(Attempt, KeepsTheResultOfWorkThatSucceeds) {
  Adding program;
  program.run(3);
  EXPECT_EQ(program.tries, 1);
  EXPECT_EQ(read_word(program.word), 6U);
  EXPECT_TRUE(report().empty());
}

TEST(Attempt, CublasGetsTheErrorFromItsResultAndNotFromItsWorkspace) {
  Adding program{1};
  CUevent workspace = new_event();
  unsigned result = 0;
  program.run(1, [&] {
    program.work();
    if (program.tries == 1) take_any_error();
    EXPECT_RESULT(dot_in_cublas(workspace, program.word, &result),
                  program.tries == 1 ? illegal_address : CUDA_SUCCESS);
  });
  EXPECT_EQ(program.tries, 2);
}

TEST(Attempt, PutsBackOnlyItsBuffers) {
  Adding program{1};
  const CUdeviceptr other = new_word(1);
  const auto fault = thrown_by<unstick::Fault>([&] {
    program.run(0, [&] {
      EXPECT_OK(program.gpu.run("add", program.stream, other, 1U, 1U));
      EXPECT_OK(cuStreamSynchronize(program.stream));
      program.work();
    });
  });
  EXPECT_EQ(event_of(fault).error, "CUDA_ERROR_ILLEGAL_ADDRESS");
  EXPECT_TRUE(event_of(fault).recovered);
  EXPECT_EQ(read_word(program.word), 5U);
  EXPECT_EQ(read_word(other), 2U);
  EXPECT_OK(cuCtxSynchronize());
}

TEST(Attempt, ARetryLeavesNoThreadOwedAnError) {
  Adding program{2};
  Worker bystander(program.gpu.context);
  program.run(2);
  EXPECT_EQ(program.tries, 3);
  bystander.run([] { EXPECT_OK(cuCtxSynchronize()); });
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(read_word(program.word), 6U);
  expect_recoveries(2);
}

TEST(Attempt, LaunchesAGraphAgainThatALostTryLaunched) {
  Adding program{1};
  CUgraphExec graph = instantiate(capture(
      program.stream, [&] { EXPECT_OK(program.gpu.run("add", program.stream, program.word, 1U, 10U)); }));
  program.run(1, [&] {
    EXPECT_OK(cuGraphLaunch(graph, program.stream));
    program.work();
  });
  EXPECT_EQ(program.tries, 2);
  EXPECT_EQ(read_word(program.word), 16U);
}

TEST(Attempt, RetriesAreBounded) {
  Adding program{100};
  EXPECT_EQ(event_of(thrown_by<unstick::Fault>([&] { program.run(1); })).number, 2U);
  EXPECT_EQ(program.tries, 2);
  EXPECT_EQ(read_word(program.word), 5U);
}

TEST(Attempt, AWaitThatTheWorkIgnoresStillFailsIt) {
  Adding program{1};
  const CUdeviceptr after = new_word(0);
  program.run(1, [&] {
    program.work();
    const CUresult expected = program.tries == 1 ? illegal_address : CUDA_SUCCESS;
    EXPECT_RESULT(cuCtxSynchronize(), expected);
    EXPECT_OK(program.gpu.run("add", program.stream, after, 1U, 1U));
    EXPECT_RESULT(cuStreamSynchronize(program.stream), expected);
  });
  EXPECT_EQ(read_word(program.word), 6U);
  EXPECT_EQ(read_word(after), 1U) << "work ran on a failed result";
}

TEST(Attempt, CoversOtherStreamsAndTheirEvents) {
  Adding program;
  CUevent event = new_event();
  int tries = 0;
  program.run(1, [&] {
    CUstream side = new_stream();
    if (++tries == 1) program.gpu.crash_now(side);
    EXPECT_OK(cuEventRecord(event, side));
    EXPECT_OK(cuStreamWaitEvent(program.stream, event, 0));
    EXPECT_OK(program.gpu.run("add", side, program.word, 1U, 1U));
    EXPECT_OK(cuStreamDestroy(side));
  });
  EXPECT_EQ(tries, 2);
  EXPECT_EQ(read_word(program.word), 6U);
  EXPECT_OK(cuEventSynchronize(event));
}

TEST(Attempt, AnEventRecordedInALostTryIsLostWheneverTheFaultIsNoticed) {
  Adding program;
  CUevent event = new_event();
  for (const bool is_noticed_first : {false, true}) {
    thrown_by<unstick::Fault>([&] {
      program.run(0, [&] {
        program.gpu.crash(program.stream);
        if (is_noticed_first) EXPECT_RESULT(cuStreamSynchronize(program.stream), illegal_address);
        EXPECT_OK(cuEventRecord(event, program.stream));
      });
    });
    EXPECT_RESULT(cuEventSynchronize(event), illegal_address);
    EXPECT_OK(cuEventRecord(event, program.stream));
    EXPECT_OK(cuEventSynchronize(event));
  }
}

TEST(Attempt, AFaultOnAStreamThatItWasNotGivenFailsIt) {
  Adding program;
  CUstream side = new_stream();
  thrown_by<unstick::Fault>([&] { program.run(0, [&] { program.work(), program.gpu.crash(side); }); });
  EXPECT_EQ(read_word(program.word), 5U);
}

TEST(Attempt, DoesNotBeginBehindLostWork) {
  Adding program;
  program.gpu.crash(program.stream);
  EXPECT_PRED2(mentions, thrown_by<unstick::Fault>([&] { program.run(5); }).what(), "earlier work");
  EXPECT_EQ(program.tries, 0);
  program.run(0);
  EXPECT_EQ(read_word(program.word), 6U);
}

TEST(Attempt, ARetryDoesNotUseUpTheErrorOfEarlierWork) {
  Adding program{1};
  CUstream earlier = new_stream();
  EXPECT_OK(program.gpu.run("add", earlier, new_word(), 1U, 1U));
  program.run(1);
  EXPECT_EQ(read_word(program.word), 6U);
  EXPECT_RESULT(cuStreamSynchronize(earlier), illegal_address);
}

TEST(Attempt, IsNotRetriedOnceItHasBeenToldOfOtherWork) {
  Adding program{1};
  EXPECT_OK(program.gpu.run("add", new_stream(), new_word(), 1U, 1U));
  thrown_by<unstick::Fault>([&] { program.run(5, [&] { program.work(), cuCtxSynchronize(); }); });
  EXPECT_EQ(program.tries, 2);
  EXPECT_EQ(read_word(program.word), 5U);
}

TEST(Attempt, IsNotRetriedIfAnotherThreadLostWorkOnItsStream) {
  Adding program;
  Worker other(program.gpu.context);
  thrown_by<unstick::Fault>([&] {
    program.run(5, [&] { program.work(), other.run([&] { program.gpu.crash(program.stream); }); });
  });
  EXPECT_EQ(program.tries, 1);
  EXPECT_EQ(read_word(program.word), 5U);
  other.run([&] { EXPECT_RESULT(cuStreamSynchronize(program.stream), illegal_address); });
}

TEST(Attempt, WorkThatIsDroppedBehindAnotherStreamsLossFailsIt) {
  Adding program;
  CUstream side = new_stream();
  const auto add_there = [&](auto...) { EXPECT_OK(program.gpu.run("add", side, program.word, 1U, 1U)); };
  const auto lose_work_there = [&] { program.gpu.crash_now(side), new_stream(); };
  lose_work_there();
  thrown_by<unstick::Fault>([&] { program.run(1, add_there); });
  lose_work_there();
  thrown_by<unstick::Fault>(
      [&] { unstick::for_each_chunk(10, unstick::Seconds(1), add_there, {program.stream}); });
  EXPECT_EQ(read_word(program.word), 5U);
}

TEST(Attempt, DroppedWorkFailsItEvenIfTheContextIsThenFoundIdle) {
  Adding program;
  CUstream side = new_stream();
  const CUdeviceptr scratch = new_word();
  program.gpu.crash_now(side);
  new_stream();
  thrown_by<unstick::Fault>([&] {
    program.run(1, [&] {
      EXPECT_OK(program.gpu.run("add", side, program.word, 1U, 1U));
      EXPECT_RESULT(cuMemFree(scratch), illegal_address);
    });
  });
  EXPECT_EQ(read_word(program.word), 5U);
  EXPECT_OK(cuStreamSynchronize(side));
}

TEST(AttemptOnSim, DroppedWorkFailsItEvenIfItsContextThenEnds) {
  const Gpu second(1);
  Adding program;
  const auto in_second = [&](const std::function<void()>& body) {
    EXPECT_OK(cuCtxPushCurrent(second.context));
    body();
    EXPECT_OK(cuCtxPopCurrent(nullptr));
  };
  in_second([&] { second.crash_now(), new_stream(); });
  thrown_by<unstick::Fault>([&] {
    program.run(1, [&] {
      in_second([&] { EXPECT_OK(second.run("spin", nullptr, int64_t{0})); });
      EXPECT_OK(cuDevicePrimaryCtxReset(1));
    });
  });
}

TEST(AttemptOnSim, AFaultThatIsNotRecoveredFailsItEvenIfAResetThenMendsTheGpu) {
  set_option("UNSTICK_MAX_RECOVERIES", "0");
  const Gpu second(1);
  Adding program;
  const auto lose_work_in_second = [&] {
    program.work();
    EXPECT_OK(cuStreamSynchronize(program.stream));
    EXPECT_OK(cuCtxPushCurrent(second.context));
    second.crash();
    EXPECT_OK(cuCtxPopCurrent(nullptr));
    EXPECT_OK(cuDevicePrimaryCtxReset(1));
  };
  EXPECT_PRED2(mentions, thrown_by<unstick::Error>([&] { program.run(1, lose_work_in_second); }).what(),
               "not recovered");
  EXPECT_EQ(read_word(program.word), 5U);
}

TEST(AttemptOnSim, AnUncheckedLaunchThatNeverGetsItsTurnFailsIt) {
  Adding program;
  CUfunction add = program.gpu.kernel("add");
  thrown_by<unstick::Fault>([&] {
    program.run(0, [&] {
      // As when other threads fault each new instance before the launch can be queued.
      board::fail_next("cuCtxGetStreamPriorityRange", illegal_address);
      EXPECT_RESULT(launch(add, program.stream, program.word, 1U, 1U), illegal_address);
    });
  });
}

TEST(AttemptOnSim, AnyUncheckedCallThatIsLeftWithAStickyErrorFailsIt) {
  Adding program;
  thrown_by<unstick::Fault>([&] {
    program.run(0, [&] {
      CUevent event = nullptr;
      board::fail_next("cuEventCreate", illegal_address);
      EXPECT_RESULT(cuEventCreate(&event, 0), illegal_address);
    });
  });
}

TEST(AttemptOnSim, ARollbackThatIsToldOfOtherWorkPassesThatOn) {
  Adding program;
  CUstream earlier = new_stream();
  // Each call in turn meets the fault, until it has been one of the rollback's.
  for (uint64_t call = 1; call < 8; ++call) {
    EXPECT_OK(program.gpu.run("add", earlier, new_word(), 1U, 1U));
    bool was_told = false;
    try {
      program.run(0, [&] {
        Worker(program.gpu.context).run([&] {
          EXPECT_OK(program.gpu.run("add", program.stream, program.word, 1U, 1U));
        });
        board::fault_at_call(call, illegal_address);
        throw std::range_error("own");
      });
    } catch (const unstick::Fault&) {
      was_told = true;
    } catch (const std::range_error&) {
    }
    EXPECT_TRUE(board::disarm() || cuStreamSynchronize(earlier) == illegal_address || was_told) << call;
    EXPECT_EQ(read_word(program.word), 5U);
  }
}

TEST(Attempt, ASideStreamLeavesOtherThreadsCapturesAlone) {
  Adding program;
  Worker other(program.gpu.context);
  CUstream captured = new_stream();
  CUstream side = new_stream();
  other.run([&] { EXPECT_OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); });
  program.run(0, [&] { EXPECT_OK(program.gpu.run("add", side, program.word, 1U, 1U)); });
  CUgraph graph = nullptr;
  other.run([&] { EXPECT_OK(cuStreamEndCapture(captured, &graph)); });
  EXPECT_EQ(read_word(program.word), 6U);
}

TEST(Attempt, AnUncheckedCopyOrGraphThatFailsFailsIt) {
  Adding program;
  const auto message_of = [&](const std::function<void()>& call) {
    return std::string(
        thrown_by<unstick::Error>([&] { program.run(1, [&] { program.work(), call(); }); }).what());
  };
  EXPECT_PRED2(mentions, message_of([&] { cuGraphLaunch(nullptr, program.stream); }), "cuGraphLaunch");
  EXPECT_PRED2(mentions, message_of([&] { cuMemcpyDtoDAsync(program.word, new_word(), 8, program.stream); }),
               "cuMemcpy");
  EXPECT_EQ(read_word(program.word), 5U);
}

TEST(Attempt, ABufferThatItsWorkFreedIsNotPutBack) {
  Adding program;
  CUdeviceptr successor = 0;
  thrown_by<unstick::NotRolledBack>([&] {
    program.run(
        1, [&] { cuMemFree(program.word), successor = new_word(77), program.gpu.crash(program.stream); });
  });
  EXPECT_EQ(read_word(successor), 77U);
}

TEST(Attempt, AnExceptionRollsBackAndIsNotRetried) {
  Adding program;
  thrown_by<std::range_error>(
      [&] { program.run(5, [&] { program.work(), throw std::range_error("own"); }); });
  EXPECT_EQ(program.tries, 1);
  EXPECT_EQ(read_word(program.word), 5U);
  const auto failed =
      thrown_by<unstick::Error>([&] { attempt({}, [] { return CUDA_ERROR_INVALID_VALUE; }); });
  EXPECT_PRED2(mentions, failed.what(), "error 1");
}

TEST(Attempt, AnExceptionThatAFaultCausedIsRetried) {
  Adding program{1};
  program.run(1, [&] {
    program.work();
    if (cuStreamSynchronize(program.stream) != CUDA_SUCCESS) throw std::range_error("own");
  });
  EXPECT_EQ(read_word(program.word), 6U);
}

TEST(Attempt, AnUncheckedRefusalFailsIt) {
  Adding program;
  const auto too_wide = [&] {
    int64_t nanoseconds = 0;
    void* argument = &nanoseconds;
    program.work();
    cuLaunchKernel(program.gpu.kernel("spin"), 1, 1, 1, 2048, 1, 1, 0, program.stream, &argument, nullptr);
  };
  for (uint64_t repeat = 1; repeat <= 2; ++repeat) {
    const unstick::Event event =
        event_of(thrown_by<unstick::LaunchRefused>([&] { program.run(5, too_wide); }));
    EXPECT_EQ(std::tuple(event.number, event.kind, event.kernel),
              std::tuple(repeat, "launch_refused", "spin"));
  }
  EXPECT_EQ(program.tries, 2);
  EXPECT_EQ(read_word(program.word), 5U);
}

TEST(Attempt, RunsOutOfMemoryInItsWorkOrForItsCopy) {
  Adding program{0, gpu_with("UNSTICK_MEMORY_LIMIT", "16MiB")};
  CUdeviceptr large = 0;
  const auto inside = thrown_by<unstick::OutOfMemory>(
      [&] { program.run(0, [&] { program.work(), cuMemAlloc(&large, 9 * page); }); });
  EXPECT_EQ(event_of(inside).kind, "out_of_memory");
  EXPECT_EQ(read_word(program.word), 5U);

  EXPECT_OK(cuMemAlloc(&large, 5 * page));
  const auto saving =
      thrown_by<unstick::OutOfMemory>([&] { attempt({words_at(large, 5 * page / 4)}, [] { FAIL(); }); });
  EXPECT_PRED2(mentions, saving.what(), "10.0 MiB");
  EXPECT_EQ(event_of(saving).number, 2U);
}

TEST(Attempt, AnInnerOneIsRetriedAloneAndRolledBackWithTheOuter) {
  Adding program{1};
  const CUdeviceptr outer = new_word(1);
  const auto both = [&] {
    EXPECT_OK(program.gpu.run("add", program.stream, outer, 1U, 1U));
    program.run(1);
  };
  attempt({words_at(outer), words_at(program.word)}, both, {program.stream});
  EXPECT_EQ(std::pair(read_word(outer), read_word(program.word)), std::pair(2U, 6U));
  thrown_by<unstick::Fault>([&] {
    attempt({words_at(outer), words_at(program.word)}, [&] { both(), program.gpu.crash(program.stream); },
            {program.stream});
  });
  EXPECT_EQ(std::pair(read_word(outer), read_word(program.word)), std::pair(2U, 6U));
}

TEST(AttemptOnSim, AnInnerOneIsNoSuccessOnceTheOuterOnesWorkIsLost) {
  Adding program;
  CUstream side = new_stream();
  const auto add_there = [&](auto...) {
    new_stream();
    EXPECT_OK(program.gpu.run("add", side, program.word, 1U, 1U));
  };
  const std::array<std::function<void()>, 2> inner_ones{
      [&] { program.run(3, add_there); },
      [&] { unstick::for_each_chunk(10, unstick::Seconds(1), add_there, {program.stream}); }};
  for (const std::function<void()>& inner : inner_ones) {
    const auto outer = [&] {
      board::set_lag(16);
      program.gpu.crash(side);
      thrown_by<unstick::Fault>(inner);
    };
    thrown_by<unstick::Fault>([&] { program.run(0, outer); });
    EXPECT_EQ(read_word(program.word), 5U);
  }
}

TEST(AttemptOnSim, AnInnerOnesWaitsFailForTheOuterOnesWork) {
  Adding program;
  CUstream side = new_stream();
  const CUdeviceptr unnamed = new_word(1);
  CUresult waited = CUDA_SUCCESS;
  const auto inner = [&] {
    waited = cuStreamSynchronize(side);
    EXPECT_OK(program.gpu.run("add", side, unnamed, 1U, 1U));
  };
  const auto outer = [&] {
    program.gpu.crash(side);
    thrown_by<unstick::Fault>([&] { attempt({}, inner, {program.stream}); });
  };
  thrown_by<unstick::Fault>([&] { program.run(0, outer); });
  EXPECT_RESULT(waited, illegal_address);
  EXPECT_EQ(read_word(unnamed), 1U);
}

TEST(Attempt, SaysSoIfItCannotRollBack) {
  Adding program{1, gpu_with("UNSTICK_MAX_RECOVERIES", "0")};
  const auto stuck = thrown_by<unstick::NotRolledBack>([&] { program.run(5); });
  EXPECT_PRED2(mentions, stuck.what(), "--max-recoveries");
  EXPECT_FALSE(event_of(stuck).recovered);
  EXPECT_EQ(unstick::health().state, unstick::Health::State::stuck);
  thrown_by<unstick::Fault>([&] { program.run(5); });
  EXPECT_EQ(program.tries, 1);
}

TEST(Attempt, AResetWithinItIsNoSuccess) {
  const Gpu gpu;
  thrown_by<unstick::NotRolledBack>(
      [&] { attempt({words_at(new_word())}, [] { cuDevicePrimaryCtxReset(0), Gpu(); }); });
}

TEST(Attempt, WorksOnAThreadWithNoContextAndThroughADrill) {
  Adding program{0, gpu_with("UNSTICK_DRILL", "3")};
  Worker(nullptr).run([&] {
    thrown_by<std::range_error>(
        [&] { program.run(0, [&] { program.work(), throw std::range_error("own"); }); });
  });
  EXPECT_FALSE(switches().empty());
  EXPECT_EQ(read_word(program.word), 5U);
}

TEST(Attempt, RefusesBadArgumentsBeforeAnyWork) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  const CUdeviceptr freed = new_word();
  void* pinned = nullptr;
  unsigned on_host = 0;
  EXPECT_OK(cuMemFree(freed));
  EXPECT_OK(cuMemAllocHost(&pinned, 4));
  const auto why = [&](unstick::Buffer buffer, const unstick::AttemptOptions& options = {}) {
    return invalid_because([&] {
      attempt(
          {words_at(word), buffer}, [] { FAIL(); }, options);
    });
  };
  EXPECT_PRED2(mentions, why(words_at(0)), "buffer 1 (0x0) is null");
  EXPECT_PRED2(mentions, why({&on_host, 1}), "is not device memory");
  EXPECT_PRED2(mentions, why(words_at(freed)), "is not device memory");
  EXPECT_PRED2(mentions, why({pinned, 4}), "pinned");
  EXPECT_PRED2(mentions, why(words_at(word, 2)), "past the end");
  EXPECT_PRED2(mentions, why(words_at(word, SIZE_MAX / 4 + 2)), "past the end");
  EXPECT_PRED2(mentions, why(words_at(word), {nullptr, 1001}), "1,000 retries");
  for (const double seconds : {0.0, -1.0, 1e-9, 1e12, std::nan("")})
    EXPECT_PRED2(mentions, why(words_at(word), {nullptr, 0, unstick::Seconds(seconds)}),
                 "the deadline must be");
  CUstream stream = new_stream();
  capture(stream, [&] { EXPECT_PRED2(mentions, why(words_at(word), {stream}), "captured"); });
  EXPECT_OK(cuStreamDestroy(stream));
  EXPECT_PRED2(mentions, why(words_at(word), {stream}), "destroyed");
  EXPECT_EQ(unstick_attempt(nullptr, 0, nullptr, 0, 1, nullptr, nullptr), UNSTICK_INVALID_ARGUMENT);
  EXPECT_EQ(unstick_attempt(
                nullptr, 1, nullptr, 0, 1, [](void*) { return 0; }, nullptr),
            UNSTICK_INVALID_ARGUMENT);
}

TEST(AttemptOnSim, RefusesManagedMemoryAndAnotherGpus) {
  const Gpu other(1);
  const CUdeviceptr elsewhere = new_word();
  const Gpu gpu;
  EXPECT_PRED2(mentions, invalid_because([&] { attempt({words_at(elsewhere)}, [] { FAIL(); }); }),
               "on GPU 1");
  EXPECT_PRED2(mentions, invalid_because([&] { attempt({words_at(new_managed())}, [] { FAIL(); }); }),
               "managed");
}

TEST(AttemptOnSim, ItsCopyIsFarAwayAndIsGivenBack) {
  Adding program;
  const int64_t before = board::count(board::Live::mapping);
  const auto is_mapped = [](CUdeviceptr address) {
    return cuMemGetAddressRange(nullptr, nullptr, address) == CUDA_SUCCESS;
  };
  const auto look = [&] {
    // The report of a shortage lists the copy.
    CUdeviceptr copy = 0;
    cuMemAlloc(&copy, size_t{1} << 40);
    copy = std::stoull(only("out_of_memory")["largest/0/address"], nullptr, 16);
    EXPECT_EQ(read_word(copy), 5U);
    EXPECT_GT(std::max(copy, program.word) - std::min(copy, program.word), size_t{1} << 28);
    EXPECT_EQ(std::tuple(is_mapped(copy - 1), is_mapped(copy), is_mapped(copy + page)),
              std::tuple(false, true, false));
  };
  thrown_by<unstick::OutOfMemory>([&] { program.run(0, look); });
  size_t free = 0;
  size_t total = 0;
  EXPECT_OK(cuMemGetInfo(&free, &total));
  EXPECT_EQ(board::count(board::Live::mapping), before);
}

/// Saving, the work, the waits and the rollback of a first fault, each interrupted by another.
TEST(AttemptOnSim, AFaultAtAnyCallLeavesAllOrNothing) {
  for (uint64_t call = 1, is_reached = 1; is_reached != 0; call += thinning) {
    is_reached = in_child([&] {
      Adding program;
      board::fault_at_call(call, illegal_address);
      unsigned expected = 6;
      try {
        program.run(1, [&] { program.work(), program.tries == 1 ? throw std::range_error("own") : void(); });
      } catch (const std::range_error&) {
        expected = 5;
      }
      const bool was_spared = board::disarm();
      take_any_error();
      expect_ok_or_lost(cuStreamSynchronize(nullptr));
      EXPECT_EQ(read_word(program.word), expected);
      return was_spared ? 0 : 2;
    });
    ASSERT_NE(is_reached, 1U) << "at call " << call;
  }
}

TEST(AttemptOnSim, ThreadsThatFaultEachOtherAllGetTheRightSum) {
  const Gpu gpu;
  constexpr unsigned rounds = 20;
  std::array<CUdeviceptr, 4> sums{new_word(), new_word(), new_word(), new_word()};
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < sums.size(); ++seed) {
    threads.emplace_back([&, seed] {
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
      CUstream stream =
          seed < 2 ? nullptr : new_stream(seed == 2 ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
      std::mt19937 random(seed);
      const auto work = [&] {
        EXPECT_OK(gpu.run("add", stream, sums[seed], 1U, 1U));
        if (random() % 8 == 0) gpu.crash(stream);
      };
      for (unsigned i = 0; i < rounds; ++i)
        EXPECT_NO_THROW(attempt({words_at(sums[seed])}, work, {stream, 100}));
    });
  }
  for (std::thread& each : threads) each.join();
  for (const CUdeviceptr sum : sums) EXPECT_EQ(read_word(sum), rounds);
  EXPECT_FALSE(switches().empty());
}

}  // namespace
}  // namespace scenario
