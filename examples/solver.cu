// Solves a dense system, to undo a blur, by Richardson iteration. No kernel is long, but all of them are
// queued at once, and on a GPU that drives a display such a queue is enough to trip the watchdog.
//
//   unstick run --slice 100ms -- solver --backlog
//
// --backlog also prints the most work that was ever queued. The exit status is 0 if the answer is right.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

constexpr int unknowns = 1 << 17;
constexpr int block_size = 256;
constexpr int iterations = 240;

/// The matrix is never stored: its entry at distance d from the diagonal is 1 / (1 + d * d).
__global__ void relax(const float* blurred, const float* guess, float* better) {
  __shared__ float tile[block_size];
  const int row = blockIdx.x * block_size + threadIdx.x;
  float product = 0;
  for (int first = 0; first < unknowns; first += block_size) {
    tile[threadIdx.x] = guess[first + threadIdx.x];
    __syncthreads();
    const auto offset = static_cast<float>(first - row);
#pragma unroll
    for (int i = 0; i < block_size; ++i) product += __fdividef(tile[i], 1 + (offset + i) * (offset + i));
    __syncthreads();
  }
  // The eigenvalues lie between 0.27 and 3.16, so a step of a half converges.
  better[row] = guess[row] + (blurred[row] - product) / 2;
}

namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

/// Measures, for each launch, the time from the return of its call to the end of its kernel.
class Backlog {
 public:
  Backlog() : start_(record()) {
    check(cudaEventSynchronize(start_));
    start_on_host_ = Clock::now();
  }

  void note_launch() {
    const std::chrono::duration<float, std::milli> queued = Clock::now() - start_on_host_;
    launches_.push_back({queued.count(), record()});
  }

  /// Once all the kernels have finished.
  void print() const {
    float greatest_ms = 0, finished_ms = 0;
    for (const Launch& launch : launches_) {
      check(cudaEventElapsedTime(&finished_ms, start_, launch.finished));
      greatest_ms = std::max(greatest_ms, finished_ms - launch.queued_ms);
    }
    std::printf("greatest backlog %.1f ms, of %.1f ms in all\n", greatest_ms, finished_ms);
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Launch {
    float queued_ms;
    cudaEvent_t finished;
  };

  static cudaEvent_t record() {
    cudaEvent_t event;
    check(cudaEventCreate(&event));
    check(cudaEventRecord(event));
    return event;
  }

  cudaEvent_t start_;
  Clock::time_point start_on_host_;
  std::vector<Launch> launches_;
};

/// It lasts until the program ends.
float* upload(const std::vector<float>& values) {
  float* data = nullptr;
  check(cudaMalloc(&data, unknowns * sizeof(float)));
  check(cudaMemcpy(data, values.data(), unknowns * sizeof(float), cudaMemcpyHostToDevice));
  return data;
}

std::vector<float> solve(const std::vector<float>& blurred, bool shows_backlog) {
  std::vector<float> solution(unknowns);
  const float* target = upload(blurred);
  float *guess = upload(solution), *better = upload(solution);
  Backlog backlog;
  for (int i = 0; i < iterations; ++i) {
    relax<<<unknowns / block_size, block_size>>>(target, guess, better);
    if (shows_backlog) backlog.note_launch();
    std::swap(guess, better);
  }
  check(cudaGetLastError());
  check(cudaMemcpy(solution.data(), guess, unknowns * sizeof(float), cudaMemcpyDeviceToHost));
  if (shows_backlog) backlog.print();
  return solution;
}

/// The root mean square over a sample of the rows, worked out on the CPU.
double residual(const std::vector<float>& blurred, const std::vector<float>& solution) {
  constexpr int rows = 64;
  double squares = 0;
  for (int sample = 0; sample < rows; ++sample) {
    const int row = sample * (unknowns - 1) / (rows - 1);
    double error = blurred[row];
    for (int column = 0; column < unknowns; ++column) {
      const double distance = column - row;
      error -= solution[column] / (1 + distance * distance);
    }
    squares += error * error;
  }
  return std::sqrt(squares / rows);
}

}  // namespace

int main(int argc, char** argv) {
  const bool shows_backlog = argc == 2 && std::string_view(argv[1]) == "--backlog";
  if (argc > 1 && !shows_backlog) {
    std::fputs("usage: solver [--backlog]\n", stderr);
    return 2;
  }
  std::vector<float> blurred(unknowns);
  for (int i = 0; i < unknowns; ++i) blurred[i] = static_cast<float>(std::sin(i / 10.0));
  try {
    const double error = residual(blurred, solve(blurred, shows_backlog));
    std::printf("residual %.9g after %d iterations\n", error, iterations);
    return error < 1e-3 ? 0 : 1;
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "could not solve: %s\n", error.what());
    return 1;
  }
}
