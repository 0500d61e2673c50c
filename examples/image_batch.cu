// Finds the edges in 10,000 small maps of hue, and checks each result against the CPU. The kernels trust
// their input: one damaged image is an illegal access, and another keeps a loop from ending.
//
//   unstick run --deadline 500ms -- image_batch
//
// The exit status is 0 if every image but those two got the right result.

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <random>
#include <stdexcept>

constexpr int image_count = 10'000;
constexpr int side = 32;
constexpr int pixels = side * side;

/// As it is stored: the rows come in any order, and each pixel is an angle in degrees.
struct Image {
  uint64_t row_starts[side];
  float hues[pixels];
};

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void unpack_rows(const Image* image, float* hues) {
  hues[blockIdx.x * side + threadIdx.x] = image->hues[image->row_starts[blockIdx.x] + threadIdx.x];
}

/// Subtracting 360 from a huge float leaves it as it was. The real bug would loop for ever; this one gives up
/// after 10 s, so that the example is safe to run on a shared GPU.
__global__ void wrap_hues(float* hues) {
  const uint64_t give_up = nanoseconds() + 10'000'000'000;
  float hue = hues[blockIdx.x * side + threadIdx.x];
  while (hue >= 360 && nanoseconds() < give_up) hue -= 360;
  hues[blockIdx.x * side + threadIdx.x] = hue;
}

__global__ void find_edges(const float* hues, float* edges) {
  const float* row = hues + blockIdx.x * side;
  edges[blockIdx.x * side + threadIdx.x] = fabsf(row[(threadIdx.x + 1) % side] - row[threadIdx.x]);
}

namespace {

using Edges = std::array<float, pixels>;

/// Stands for reading a file.
Image load_image(int number) {
  Image image{};
  std::minstd_rand random(number + 1);
  for (int row = 0; row < side; ++row) image.row_starts[row] = (row * 7 + number) % side * side;
  for (float& hue : image.hues) hue = static_cast<float>(random() % 1440);
  if (number == 2718) image.row_starts[5] = uint64_t{1} << 42;
  if (number == 6283) image.hues[100] = 1e30F;
  return image;
}

Edges edges_on_cpu(const Image& image) {
  Edges edges;
  for (int row = 0; row < side; ++row) {
    const auto hue_at = [&](int x) {
      return std::fmod(image.hues[image.row_starts[row] + x % side], 360.0F);
    };
    for (int x = 0; x < side; ++x) edges[row * side + x] = std::abs(hue_at(x + 1) - hue_at(x));
  }
  return edges;
}

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

/// The buffers on the GPU, which last until the program ends.
class Pipeline {
 public:
  Pipeline() {
    check(cudaMalloc(&image_, sizeof(Image)));
    check(cudaMalloc(&hues_, pixels * sizeof(float)));
    check(cudaMalloc(&edges_, sizeof(Edges)));
  }

  Edges process(const Image& image) {
    Edges edges;
    check(cudaMemcpy(image_, &image, sizeof(Image), cudaMemcpyHostToDevice));
    unpack_rows<<<side, side>>>(image_, hues_);
    wrap_hues<<<side, side>>>(hues_);
    find_edges<<<side, side>>>(hues_, edges_);
    check(cudaGetLastError());
    check(cudaMemcpy(edges.data(), edges_, sizeof(Edges), cudaMemcpyDeviceToHost));
    return edges;
  }

 private:
  Image* image_ = nullptr;
  float* hues_ = nullptr;
  float* edges_ = nullptr;
};

int count_right_results() {
  constexpr int most_failures_shown = 5;
  Pipeline pipeline;
  int failures = 0;
  for (int number = 0; number < image_count; ++number) {
    const Image image = load_image(number);
    try {
      const Edges edges = pipeline.process(image);
      if (edges != edges_on_cpu(image)) throw std::runtime_error("wrong result");
    } catch (const std::runtime_error& error) {
      if (++failures <= most_failures_shown) std::printf("image %d: %s\n", number, error.what());
      cudaGetLastError();  // Or the next image would be blamed for this error.
    }
  }
  return image_count - failures;
}

}  // namespace

int main() {
  try {
    const int right = count_right_results();
    std::printf("%d of %d images are right\n", right, image_count);
    return right == image_count - 2 ? 0 : 1;
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "could not set up the GPU: %s\n", error.what());
    return 2;
  }
}
