// Two processes share memory and an event. Each recovers by itself, and neither is given the other's lost
// work.

#include <sys/socket.h>

#include "harness.hpp"

namespace scenario {
namespace {

/// One of the two, with the shared word and event open.
struct Side {
  template <class T>
  void tell(const T& value) const {
    EXPECT_EQ(send(line, &value, sizeof value, MSG_NOSIGNAL), ssize_t{sizeof value});
  }

  template <class T>
  T hear() const {
    T value{};
    EXPECT_EQ(recv(line, &value, sizeof value, 0), ssize_t{sizeof value});
    return value;
  }

  /// Waits until the other side has come to its own call of this.
  void meet() const { tell('.'), hear<char>(); }

  void add_and_record(unsigned amount) const {
    EXPECT_OK(gpu.run("add", stream, word, 1U, amount));
    EXPECT_OK(cuEventRecord(event, stream));
  }

  int line;
  Gpu gpu = Gpu();
  CUstream stream = new_stream();
  CUdeviceptr word = 0;
  CUevent event = nullptr;
};

/// The word holds 5. Each side starts CUDA after the fork.
void share(const std::function<void(Side&)>& in_owner, const std::function<void(Side&)>& in_guest) {
  board::set_lag(0);
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
  const pid_t guest = start_child([&] {
    close(ends[0]);
    Side side{ends[1]};
    EXPECT_OK(
        cuIpcOpenMemHandle(&side.word, side.hear<CUipcMemHandle>(), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    EXPECT_OK(cuIpcOpenEventHandle(&side.event, side.hear<CUipcEventHandle>()));
    side.meet();
    in_guest(side);
    return 0;
  });
  close(ends[1]);
  Side side{ends[0]};
  const CUdeviceptr neighbour = new_word(1);
  side.word = new_word(5);
  side.event = new_event(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
  CUipcMemHandle memory{};
  CUipcEventHandle event{};
  EXPECT_OK(cuIpcGetMemHandle(&memory, side.word));
  EXPECT_OK(cuIpcGetEventHandle(&event, side.event));
  side.tell(memory), side.tell(event), side.meet();
  in_owner(side);
  EXPECT_EQ(finish_child(guest), 0);
  close(ends[0]);
  take_any_error();
  EXPECT_EQ(read_word(neighbour), 1U);
}

struct Switching {
  const char* name;
  bool is_drill;
};

using IpcSwitch = testing::TestWithParam<Switching>;
INSTANTIATE_TEST_SUITE_P(, IpcSwitch, testing::Values(Switching{"fault", false}, Switching{"drill", true}),
                         ByName());

TEST_P(IpcSwitch, BothSidesKeepTheMappingAndTheEvent) {
  const bool is_drill = GetParam().is_drill;
  if (is_drill) set_option("UNSTICK_DRILL", "1");
  const auto take_turns = [&](Side& side, unsigned turn) {
    for (unsigned round = 0; round < 4; ++round) {
      if (round % 2 == turn) {
        if (!is_drill) side.gpu.fault();
        side.add_and_record(10);
        side.meet();
      } else {
        side.meet();
        EXPECT_OK(cuEventSynchronize(side.event));
        EXPECT_EQ(read_word(side.word), 15 + 10 * round);
      }
      side.meet();
    }
    EXPECT_GE(switches().size(), 2U);
    for (const Reported& each : switches()) EXPECT_TRUE(each.recovered) << each.reason;
  };
  share([&](Side& side) { take_turns(side, 0); },
        [&](Side& side) {
          take_turns(side, 1);
          EXPECT_OK(cuIpcCloseMemHandle(side.word));
        });
}

TEST(Ipc, AStreamWaitsForTheOtherProcessWithoutBlockingItsThread) {
  share(
      [](Side& side) {
        unsigned* flag = nullptr;
        EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&flag), sizeof *flag));
        *flag = 0;
        EXPECT_OK(side.gpu.run("add", side.stream, side.word, 1U, 0U));
        EXPECT_OK(cuStreamWaitValue32(side.stream, address_of(flag), 1, CU_STREAM_WAIT_VALUE_EQ));
        side.add_and_record(10);
        side.meet(), side.meet();
        std::atomic_ref<unsigned>{*flag}.store(1);
        EXPECT_OK(cuStreamSynchronize(side.stream));
      },
      [](Side& side) {
        const CUdeviceptr copy = new_word();
        side.meet();
        EXPECT_RESULT(cuEventQuery(side.event), CUDA_ERROR_NOT_READY);
        EXPECT_OK(cuStreamWaitEvent(side.stream, side.event, 0));
        EXPECT_OK(cuMemcpyDtoDAsync(copy, side.word, sizeof(unsigned), side.stream));
        side.meet();
        EXPECT_OK(cuStreamSynchronize(side.stream));
        EXPECT_EQ(read_word(copy), 15U);
      });
}

/// The owner makes no call after its fault until the guest is done.
void lose_then_redo(Side& side) {
  EXPECT_OK(side.gpu.run("add", side.stream, side.word, 1U, 0U));
  EXPECT_OK(side.gpu.run(poke, side.stream, side.word, 5U));
  EXPECT_OK(cuEventRecord(side.event, side.stream));
  EXPECT_OK(side.gpu.run("spin", side.stream, int64_t{200'000'000}));
  side.gpu.crash(side.stream);
  side.add_and_record(10);
  side.meet(), side.meet();
  EXPECT_RESULT(cuStreamSynchronize(side.stream), illegal_address);
  side.add_and_record(20);
  side.meet();
}

void expect_redone(Side& side) {
  side.meet(), side.meet();
  EXPECT_OK(cuStreamWaitEvent(side.stream, side.event, 0));
  EXPECT_OK(cuStreamSynchronize(side.stream));
  EXPECT_EQ(read_word(side.word), 25U);
}

TEST(Ipc, AWaitForLostWorkFails) {
  share(lose_then_redo, [](Side& side) {
    side.meet();
    EXPECT_RESULT(cuEventSynchronize(side.event), illegal_address);
    EXPECT_RESULT(cuEventQuery(side.event), illegal_address);
    EXPECT_TRUE(report().empty());
    expect_redone(side);
  });
}

TEST(Ipc, NothingRunsBehindLostWork) {
  share(lose_then_redo, [](Side& side) {
    const CUdeviceptr mark = new_word();
    EXPECT_OK(side.gpu.run("add", side.stream, mark, 1U, 0U));
    side.meet();
    EXPECT_OK(cuStreamWaitEvent(side.stream, side.event, 0));
    EXPECT_OK(side.gpu.run("add", side.stream, mark, 1U, 1U));
    EXPECT_RESULT(cuStreamSynchronize(side.stream), illegal_address);
    EXPECT_EQ(read_word(mark), 0U);
    EXPECT_EQ(last_fault()["from_other_process"], "true");
    EXPECT_TRUE(last_fault().recovered && last_fault().suspects.empty());
    expect_redone(side);
  });
}

TEST(IpcOnSim, AWaitForAProcessThatHasEndedFails) {
  share(
      [](Side& side) {
        side.meet();
        EXPECT_RESULT(cuEventSynchronize(side.event), CUDA_ERROR_LAUNCH_FAILED);
      },
      [](Side& side) {
        board::set_lag(100);
        side.add_and_record(10);
        side.meet();
      });
}

/// As in an all-reduce that is written by hand.
TEST(Ipc, ALostKernelThatHadBothSidesMemoryIsNotRunAgain) {
  share(
      [](Side& side) {
        CUdeviceptr other = 0;
        EXPECT_OK(
            cuIpcOpenMemHandle(&other, side.hear<CUipcMemHandle>(), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        const CUdeviceptr unshared = new_word();
        side.gpu.crash(side.stream);
        EXPECT_OK(side.gpu.run("poke_both", side.stream, unshared, other, 7U));
        EXPECT_OK(side.gpu.run("poke_both", side.stream, side.word, other, 7U));
        EXPECT_RESULT(cuStreamSynchronize(side.stream), illegal_address);
        EXPECT_RESULT(side.gpu.run("poke_both", side.stream, side.word, other, 8U), CUDA_ERROR_ILLEGAL_STATE);
        EXPECT_OK(side.gpu.run("poke_both", side.stream, unshared, other, 8U));
        EXPECT_OK(cuStreamSynchronize(side.stream));
        EXPECT_EQ(read_word(side.word), 5U);
        side.meet();
      },
      [](Side& side) {
        CUipcMemHandle own{};
        EXPECT_OK(cuIpcGetMemHandle(&own, new_word()));
        side.tell(own), side.meet();
      });
}

TEST(Ipc, VirtualMemoryThatIsExportedOrImportedSurvives) {
  const Gpu gpu;
  const CUmemGenericAllocationHandle original = new_physical(by_descriptor);
  CUdeviceptr start = 0;
  EXPECT_OK(cuMemAddressReserve(&start, 2 * page, 0, 0, 0));
  map_page(start, original);
  map_page(start + page, import_again(original));
  gpu.fault();
  expect_recoveries(1);
  EXPECT_OK(gpu.run("fill", nullptr, start + page, 1U, 9U));
  EXPECT_EQ(read_word(start), 9U);
}

}  // namespace
}  // namespace scenario
