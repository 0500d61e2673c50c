#include <array>
#include <cstdint>

#include "stand_ins.hpp"

// The names and the layout are those that the product looks for.
namespace stream_executor::gpu {

constexpr uint64_t status_ok = 1;

struct StreamCallbackRegistry {
  struct HostCallbackNode {
    void operator()();
    static void manage() {}

    std::array<void*, 2> state{};
    void (*manager)() = manage;
    void (*invoker)(uint64_t* status, HostCallbackNode*) = [](uint64_t* status, HostCallbackNode* node) {
      *status = status_ok;
      *node->outcome = 1;
    };
    std::array<void*, 2> error_state{};
    void (*error_manager)() = manage;
    void (*error_invoker)(HostCallbackNode*, uint64_t) = [](HostCallbackNode* node, uint64_t status) {
      *node->outcome = -static_cast<int>(status >> 2U);
    };
    std::array<bool, 2> flags{};
    std::atomic<int>* outcome = nullptr;
  };
};

using Node = StreamCallbackRegistry::HostCallbackNode;

void Node::operator()() {
  uint64_t status = 0;
  invoker(&status, this);
  if (status != status_ok) error_invoker(this, status);
}

void call_node(void* data) {
  auto* node = static_cast<Node*>(data);
  (*node)();
  delete node;
}

}  // namespace stream_executor::gpu

void xla_execute(CUfunction kernel, CUstream stream, CUdeviceptr word, std::atomic<int>* outcome) {
  unsigned one = 1;
  std::array<void*, 3> arguments{&word, &one, &one};
  auto* node = new stream_executor::gpu::Node{.outcome = outcome};
  CUresult result = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr);
  if (result == CUDA_SUCCESS) result = cuLaunchHostFunc(stream, stream_executor::gpu::call_node, node);
  if (result == CUDA_SUCCESS) return;
  delete node;
  *outcome = -result;
}

CUresult xla_monitor(CUstream stream) { return cuStreamQuery(stream); }

CUresult xla_loop(CUfunction kernel, CUstream stream, CUdeviceptr word) {
  unsigned one = 1;
  std::array<void*, 3> arguments{&word, &one, &one};
  for (int round = 0; round < 10; ++round) {
    const CUresult result = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr);
    if (result != CUDA_SUCCESS) return result;
    if (cuStreamSynchronize(stream) != CUDA_SUCCESS) return CUDA_ERROR_ILLEGAL_STATE;
  }
  return CUDA_SUCCESS;
}
