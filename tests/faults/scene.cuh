// What surrounds a bug in faults.cu: buffers, innocent kernels, streams and graphs.

#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "kernels.cuh"

inline void must_succeed(cudaError_t error, const char* file = __builtin_FILE(),
                         int line = __builtin_LINE()) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s:%d: unexpected %s\n", file, line, cudaGetErrorName(error));
  std::exit(1);
}

/// How the guilty launch is queued.
struct Setting {
  int before = 3;  ///< Innocent launches ahead of it.
  int behind = 3;
  bool graph = false;
  bool cold = false;  ///< The kernel has never run. No earlier case of the process may use it.
  bool busy = false;  ///< A second stream has work.
};

struct Bug {
  std::string guilty;
  std::vector<std::string> words;
  std::function<void(bool bad)> launch;
  /// If set, this makes the input bad, and the launch itself stays the same.
  std::function<void()> spoil = nullptr;
  bool may_decline = false;
  bool may_not_fault = false;
};

class Scene {
 public:
  static constexpr int count = 1 << 20;
  static constexpr int threads = 256;
  static constexpr int blocks = count / threads;

  Scene() {
    must_succeed(cudaStreamCreate(&stream));
    must_succeed(cudaStreamCreateWithFlags(&side_, cudaStreamNonBlocking));
    watch(allocate<float>(count), count);
    in = allocate<float>(count);
    out = allocate<float>(count);
    points_ = allocate<float>(count);
    watch(allocate<float>(count), count);
  }
  Scene(const Scene&) = delete;
  Scene& operator=(const Scene&) = delete;
  ~Scene() {
    if (graph_ != nullptr) cudaGraphExecDestroy(graph_);
    for (void* buffer : buffers_) cudaFree(buffer);
    cudaStreamDestroy(side_);
    cudaStreamDestroy(stream);
  }

  /// Returns zeros.
  template <typename T>
  T* allocate(int elements) {
    T* buffer = nullptr;
    must_succeed(cudaMalloc(&buffer, elements * sizeof(T)));
    must_succeed(cudaMemset(buffer, 0, elements * sizeof(T)));
    buffers_.push_back(buffer);
    return buffer;
  }

  void release(void* buffer) {
    must_succeed(cudaFree(buffer));
    std::erase(buffers_, buffer);
  }

  /// Returns a buffer with bystanders on both sides.
  float* allocate_among_others(int elements) {
    std::array<float*, 5> row{};
    for (float*& buffer : row) buffer = allocate<float>(elements);
    std::sort(row.begin(), row.end());
    for (const int neighbour : {0, 1, 3, 4}) watch(row[neighbour], elements);
    return row[2];
  }

  /// Returns the error of the wait that follows the bad launch.
  cudaError_t provoke(const Bug& bug, const Setting& setting) {
    must_succeed(cudaDeviceSynchronize());
    if (setting.busy) keep_side_busy(1);
    queue(setting, [&] {
      if (!setting.cold) bug.launch(false);
    });
    must_succeed(cudaGetLastError());
    must_succeed(cudaDeviceSynchronize());

    const auto queue_bad = [&] { queue(setting, [&] { bug.launch(true); }); };
    if (setting.graph) capture(queue_bad);
    if (bug.spoil) {
      if (setting.graph && !setting.cold) must_succeed(cudaGraphLaunch(graph_, stream));
      must_succeed(cudaDeviceSynchronize());
      bug.spoil();
      must_succeed(cudaDeviceSynchronize());
    }

    if (setting.busy) keep_side_busy(40);
    if (setting.graph) {
      must_succeed(cudaGraphLaunch(graph_, stream));
    } else {
      queue_bad();
    }
    const cudaError_t error = cudaDeviceSynchronize();
    cudaGetLastError();
    return error;
  }

  std::string state_of_bystanders() const {
    bool refused = false;
    for (const auto& [buffer, values] : bystanders_) {
      std::vector<float> seen(values.size());
      if (cudaMemcpy(seen.data(), buffer, seen.size() * sizeof(float), cudaMemcpyDeviceToHost) !=
          cudaSuccess) {
        refused = true;
      } else if (seen != values) {
        return "damaged";
      }
    }
    return refused ? "refused" : "intact";
  }

  cudaStream_t stream = nullptr;
  /// The innocent kernels pass data back and forth between these.
  float* in = nullptr;
  float* out = nullptr;

 private:
  void watch(float* buffer, int elements) {
    std::vector<float> values(elements);
    for (int i = 0; i < elements; ++i) values[i] = static_cast<float>(1000 + i % 251);
    must_succeed(cudaMemcpy(buffer, values.data(), elements * sizeof(float), cudaMemcpyHostToDevice));
    bystanders_.emplace_back(buffer, std::move(values));
  }

  void keep_side_busy(int launches) {
    for (int i = 0; i < launches; ++i) iterate_orbits<<<16, threads, 0, side_>>>(points_);
  }

  void queue(const Setting& setting, const std::function<void()>& guilty) {
    const std::array stages{apply_gain,    add_bias,       mirror_signal, soft_clip,       smooth_pairs,
                            rectify_wave,  compress_range, square_values, delay_samples,   add_echo,
                            hard_limit,    invert_phase,   modulate_tone, quantise_levels, gate_noise,
                            differentiate, fade_in,        swap_channels, take_root};
    for (int i = 0; i < setting.before + setting.behind; ++i) {
      if (i == setting.before) guilty();
      const auto stage = stages[i % stages.size()];
      stage<<<blocks, threads, 0, stream>>>(i % 2 == 0 ? in : out, i % 2 == 0 ? out : in, count);
    }
  }

  void capture(const std::function<void()>& work) {
    cudaGraph_t captured = nullptr;
    must_succeed(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    must_succeed(cudaStreamEndCapture(stream, &captured));
    must_succeed(cudaGraphInstantiate(&graph_, captured));
    must_succeed(cudaGraphDestroy(captured));
  }

  cudaStream_t side_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
  float* points_ = nullptr;
  std::vector<void*> buffers_;
  std::vector<std::pair<float*, std::vector<float>>> bystanders_;
};
