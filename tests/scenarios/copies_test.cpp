// Copies: where each side really is, the bounds of allocations, and the way between devices.

#include "carried.hpp"

namespace scenario {
namespace {

constexpr size_t word_size = sizeof(unsigned);

struct PlainCopies : testing::Test {
  Gpu gpu;
  CUstream stream = new_stream();
  const CUdeviceptr word = new_word(1);
  const CUdeviceptr neighbour = new_word(2);
};

void* as_host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUdeviceptr filled_buffer(size_t words, unsigned value) {
  CUdeviceptr buffer = 0;
  EXPECT_OK(cuMemAlloc(&buffer, words * word_size));
  EXPECT_OK(cuMemsetD32(buffer, value, words));
  EXPECT_OK(cuCtxSynchronize());
  return buffer;
}

/// A word of each kind of device memory.
std::vector<CUdeviceptr> device_words(unsigned value) {
  std::vector<CUdeviceptr> words{new_word(), 0, 0};
  EXPECT_OK(cuMemAllocAsync(&words[1], word_size, nullptr));
  EXPECT_OK(cuMemAddressReserve(&words[2], page, 0, 0, 0));
  map_page(words[2], new_physical());
  for (const CUdeviceptr each : words) EXPECT_OK(cuMemsetD32(each, value, 1));
  EXPECT_OK(cuCtxSynchronize());
  return words;
}

CUDA_MEMCPY3D one_row(CUdeviceptr to, CUdeviceptr from, size_t size) {
  CUDA_MEMCPY3D copy{};
  copy.dstMemoryType = copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.dstDevice = to;
  copy.srcDevice = from;
  copy.WidthInBytes = copy.dstPitch = copy.srcPitch = size;
  copy.Height = copy.Depth = copy.dstHeight = copy.srcHeight = 1;
  return copy;
}

TEST_F(PlainCopies, ASourceOnTheDeviceMayBeCalledTheHosts) {
  CUdeviceptr bias = 0;
  EXPECT_OK(cuModuleGetGlobal(&bias, nullptr, gpu.module, "bias"));
  for (const CUdeviceptr source : device_words(5)) {
    EXPECT_OK(cuMemsetD32(bias, 0, 1));
    EXPECT_OK(cuMemcpyHtoD(bias, as_host(source), word_size));
    EXPECT_EQ(read_word(bias), 5U);
  }
}

TEST_F(PlainCopies, ACapturedCopyMayComeFromAPool) {
  CUdeviceptr bias = 0;
  EXPECT_OK(cuModuleGetGlobal(&bias, nullptr, gpu.module, "bias"));
  const CUdeviceptr source = device_words(5)[1];
  CUgraph graph = capture(stream, [&] { EXPECT_OK(cuMemcpyAsync(word, source, word_size, stream)); });
  EXPECT_OK(cuGraphLaunch(instantiate(graph), stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(word), 5U);
}

// Taken for a wait, the copy would vouch for the kernels before it, and the last wait would succeed.
TEST(CopiesOnSim, ACopyWithinTheDeviceIsNoWaitWhateverItIsCalled) {
  const Gpu gpu;
  const CUdeviceptr result = new_word();
  const std::vector<CUdeviceptr> words = device_words(5);
  board::set_lag(100);
  for (const CUdeviceptr each : words) {
    gpu.crash();
    EXPECT_OK(gpu.run(poke, nullptr, result, 1U));
    EXPECT_OK(cuMemcpyDtoH(as_host(each), result, word_size));
    EXPECT_OK(cuMemcpyHtoD(result, as_host(each), word_size));
    EXPECT_RESULT(cuStreamSynchronize(nullptr), illegal_address);
    EXPECT_EQ(read_word(result), 0U);
    EXPECT_EQ(read_word(each), 5U);
  }
  expect_recoveries(words.size());
}

TEST_F(PlainCopies, ABatchThatOverrunsAnAllocationIsRefused) {
  const CUdeviceptr large = filled_buffer(1024, 7);
  const auto copy = [&](CUdeviceptr to, CUdeviceptr from, size_t size) {
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    size_t first = 0;
    return cuMemcpyBatchAsync(&to, &from, &size, 1, &attributes, &first, 1, stream);
  };
  EXPECT_RESULT(copy(word, large, 1024), invalid_value);
  EXPECT_RESULT(copy(large, word, 1024), invalid_value);
  EXPECT_OK(copy(word, large, word_size));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(word), 7U);
  EXPECT_EQ(read_word(neighbour), 2U);
}

TEST_F(PlainCopies, ABatchOfBoxesThatOverrunsAnAllocationIsRefused) {
  const CUdeviceptr large = filled_buffer(1024, 7);
  const auto copy = [&](CUdeviceptr to, CUdeviceptr from, CUextent3D extent) {
    CUDA_MEMCPY3D_BATCH_OP box{};
    box.dst.type = box.src.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
    box.dst.op.ptr.ptr = to;
    box.src.op.ptr.ptr = from;
    box.extent = extent;
    box.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    return cuMemcpy3DBatchAsync(1, &box, 0, stream);
  };
  EXPECT_RESULT(copy(word, large, {word_size, 16, 16}), invalid_value);
  EXPECT_RESULT(copy(large, word, {word_size, 16, 16}), invalid_value);
  EXPECT_OK(copy(word, large, {1, 2, 2}));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(word), 7U);
  EXPECT_EQ(read_word(neighbour), 2U);
}

TEST_F(PlainCopies, ACopyNodeThatOverrunsAnAllocationIsRefused) {
  const CUdeviceptr large = filled_buffer(1024, 7);
  const CUDA_MEMCPY3D fitting = one_row(word, large, word_size);
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  EXPECT_OK(cuGraphCreate(&graph, 0));
  EXPECT_OK(cuGraphAddMemcpyNode(&node, graph, nullptr, 0, &fitting, gpu.context));
  CUgraphExec executable = instantiate(graph);
  for (const CUDA_MEMCPY3D& overrunning : {one_row(word, large, 1024), one_row(large, word, 1024)}) {
    CUgraphNode refused = nullptr;
    CUgraphNodeParams general{};
    general.type = CU_GRAPH_NODE_TYPE_MEMCPY;
    general.memcpy = {0, 0, gpu.context, overrunning};
    EXPECT_RESULT(cuGraphAddMemcpyNode(&refused, graph, nullptr, 0, &overrunning, gpu.context),
                  invalid_value);
    EXPECT_RESULT(cuGraphMemcpyNodeSetParams(node, &overrunning), invalid_value);
    EXPECT_RESULT(cuGraphExecNodeSetParams(executable, node, &general), invalid_value);
  }
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(read_word(word), 7U);
  EXPECT_EQ(read_word(neighbour), 2U);
}

TEST_F(PlainCopies, AFillNodeThatOverrunsAnAllocationIsRefused) {
  const CUDA_MEMSET_NODE_PARAMS fitting{word, 0, 7, word_size, 1, 1};
  const CUDA_MEMSET_NODE_PARAMS overrunning{word, 0, 7, word_size, 256, 1};
  CUgraphNodeParams general{};
  general.type = CU_GRAPH_NODE_TYPE_MEMSET;
  general.memset = {word, 0, 7, word_size, 256, 1, gpu.context};
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  EXPECT_OK(cuGraphCreate(&graph, 0));
  EXPECT_RESULT(cuGraphAddMemsetNode(&node, graph, nullptr, 0, &overrunning, gpu.context), invalid_value);
  EXPECT_OK(cuGraphAddMemsetNode(&node, graph, nullptr, 0, &fitting, gpu.context));
  CUgraphExec executable = instantiate(graph);
  EXPECT_RESULT(cuGraphMemsetNodeSetParams(node, &overrunning), invalid_value);
  EXPECT_RESULT(cuGraphExecNodeSetParams(executable, node, &general), invalid_value);
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(read_word(word), 7U);
  EXPECT_EQ(read_word(neighbour), 2U);
}

using WordCopy = std::function<CUresult(CUdeviceptr to, CUdeviceptr from)>;

std::vector<WordCopy> ways_to_copy(CUstream stream) {
  const auto flat = [](CUdeviceptr to, CUdeviceptr from) {
    CUDA_MEMCPY2D copy{};
    copy.dstMemoryType = copy.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
    copy.dstDevice = to;
    copy.srcDevice = from;
    copy.WidthInBytes = copy.dstPitch = copy.srcPitch = 2;
    copy.Height = 2;
    return copy;
  };
  return {[](auto to, auto from) { return cuMemcpy(to, from, word_size); },
          [](auto to, auto from) { return cuMemcpyDtoD(to, from, word_size); },
          [=](auto to, auto from) { return cuMemcpyAsync(to, from, word_size, stream); },
          [=](auto to, auto from) { return cuMemcpyDtoDAsync(to, from, word_size, stream); },
          [=](auto to, auto from) {
            const CUDA_MEMCPY2D copy = flat(to, from);
            return cuMemcpy2D(&copy);
          },
          [=](auto to, auto from) {
            const CUDA_MEMCPY2D copy = flat(to, from);
            return cuMemcpy2DAsync(&copy, stream);
          },
          [](auto to, auto from) {
            const CUDA_MEMCPY3D copy = one_row(to, from, word_size);
            return cuMemcpy3D(&copy);
          },
          [=](auto to, auto from) {
            const CUDA_MEMCPY3D copy = one_row(to, from, word_size);
            return cuMemcpy3DAsync(&copy, stream);
          }};
}

TEST_P(CarriedOnSim, CopiesBetweenDevicesNeedNoPeerAccess) {
  const Gpu other(1);
  const CUdeviceptr far = new_word();
  const CUdeviceptr also_far = new_word();
  EXPECT_OK(cuCtxSetCurrent(gpu->context));
  const CUdeviceptr here = new_word();
  const CUdeviceptr back = new_word();
  CUstream stream = new_stream();
  disturb();
  unsigned value = 0x01010101;
  for (const WordCopy& copy : ways_to_copy(stream)) {
    EXPECT_OK(cuMemsetD32(here, value += 0x01010101, 1));
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_OK(copy(far, here));
    EXPECT_OK(copy(also_far, far));
    EXPECT_OK(copy(back, also_far));
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_EQ(read_word(back), value);
  }
}

TEST(PlainCopiesOnSim, TheProgramsOwnMappingOnAnotherDeviceNeedsThePeerCalls) {
  const Gpu owner;
  const CUdeviceptr mapped = device_words(5)[2];
  const Gpu other(1);
  const CUdeviceptr word = new_word();
  for (const WordCopy& copy : ways_to_copy(new_stream())) EXPECT_RESULT(copy(word, mapped), invalid_value);
  EXPECT_OK(cuMemcpyPeer(word, other.context, mapped, owner.context, word_size));
  EXPECT_EQ(read_word(word), 5U);
}

}  // namespace
}  // namespace scenario
