// Calls that came after CUDA 13.0. The toolkit may not declare them, so they are found by name.

#include <dlfcn.h>

#include "harness.hpp"

namespace scenario {
namespace {

template <class... Arguments>
CUresult call_newer(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<CUresult (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_FOUND;
}

TEST(NewerCallsOnSim, OneThatTheDriverLacksFailsAndLeavesNothing) {
  const Gpu gpu;
  unsigned id = 0;
  EXPECT_RESULT(call_newer("cuLogicalEndpointIdReserve", &id, 1U), CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER);
  gpu.fault();
  expect_recoveries(1);
}

TEST(NewerCallsOnSim, CopiesAndHostFunctionsAreLostBehindAFaultAndRunAfterIt) {
  const Gpu gpu;
  CUstream stream = new_stream();
  const CUdeviceptr from = new_word(7);
  const CUdeviceptr to = new_word(1);
  int runs = 0;
  const auto queue_both = [&] {
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    const CUhostFn count_run = [](void* count) { ++*static_cast<int*>(count); };
    EXPECT_OK(call_newer("cuMemcpyWithAttributesAsync", to, from, sizeof(unsigned), &attributes, stream));
    return call_newer("cuLaunchHostFunc_v2", stream, count_run, &runs, 1U);
  };
  gpu.crash_now(stream);
  EXPECT_RESULT(queue_both(), illegal_address);
  EXPECT_EQ(read_word(to), 1U);
  EXPECT_EQ(runs, 0);

  EXPECT_OK(queue_both());
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(to), 7U);
  EXPECT_EQ(runs, 1);
}

TEST(NewerCallsOnSim, ANodeIsDescribedByTheProgramsHandlesAndThenBlocksRecovery) {
  const Gpu gpu;
  CUevent event = new_event();
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  EXPECT_OK(cuGraphCreate(&graph, 0));
  EXPECT_OK(cuGraphAddEventRecordNode(&node, graph, nullptr, 0, event));
  gpu.fault();
  expect_recoveries(1);

  CUgraphNodeParams parameters{};
  EXPECT_OK(call_newer("cuGraphNodeGetParams", node, &parameters));
  EXPECT_EQ(parameters.eventRecord.event, event);
  gpu.fault();
  expect_declined("cuGraphNodeGetParams");
}

}  // namespace
}  // namespace scenario
