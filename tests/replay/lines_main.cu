// `replay_lines CASE [graph]`: one of the faults of lines.cuh, in a program that has no PTX.

#include <cstdio>
#include <map>
#include <string>

#include "lines.cuh"

int main(int count, char** words) {
  const auto any = [](auto kernel) { return reinterpret_cast<const void*>(kernel); };
  const std::map<std::string, const void*> kernels{
      {"load", any(load)},     {"store", any(store)},       {"misaligned", any(misaligned)},
      {"shared", any(shared)}, {"asserted", any(asserted)}, {"inlined", any(inlined)},
      {"called", any(called)}};
  constexpr size_t size = 100 << 20;
  void* data = nullptr;
  cudaStream_t stream = nullptr;
  if (count < 2 || cudaMalloc(&data, size) != cudaSuccess || cudaMemset(data, 0, size) != cudaSuccess ||
      cudaStreamCreate(&stream) != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess)
    return 1;

  const bool in_graph = count > 2;
  if (in_graph) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  void* argument = &data;
  cudaLaunchKernel(kernels.at(words[1]), 8, 64, &argument, 0, stream);
  if (in_graph) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, stream);
  }
  if (cudaDeviceSynchronize() == cudaSuccess) return 1;

  const int three = 3;
  int back = 0;
  if (cudaMemcpy(data, &three, sizeof three, cudaMemcpyDefault) != cudaSuccess ||
      cudaMemcpy(&back, data, sizeof back, cudaMemcpyDefault) != cudaSuccess)
    return 1;
  std::printf("went on with %d\n", back);
}
