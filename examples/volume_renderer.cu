// Ray-marches a procedural cloud in one long kernel, and prints a checksum of the image.
//
//   unstick run --slice 100ms -- volume_renderer
//   unstick run --fit -- volume_renderer --spectral
//
// --spectral follows 96 wavelengths, in blocks that need more registers than a multiprocessor has.
// --small-blocks gives the same image from smaller blocks. --steps N sets the samples along each ray.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <vector>

constexpr int width = 1920;
constexpr int height = 1080;
/// A warp renders one pixel.
constexpr int rays_a_pixel = 32;
constexpr int wavelengths = 96;

struct Camera {
  float3 eye;
  float pixel_size;
  float depth;
};

struct Material {
  float3 thin_colour, dense_colour;
  float absorption[wavelengths];
};

__constant__ Camera camera;
__constant__ Material material;

__device__ __noinline__ float3 ray_direction() {
  const unsigned column = blockIdx.x * blockDim.y + threadIdx.y;
  const unsigned across = threadIdx.x % 8, down = threadIdx.x / 8;
  const float x = (column + across / 8.0F - gridDim.x * blockDim.y / 2.0F) * camera.pixel_size;
  const float y = (blockIdx.y + down / 4.0F - gridDim.y / 2.0F) * camera.pixel_size;
  const float scale = rsqrtf(x * x + y * y + 1);
  return {x * scale, y * scale, scale};
}

/// From 0 to 1: three octaves of a gyroid.
__device__ float density_along(float3 ray, float distance) {
  float3 at = {camera.eye.x + ray.x * distance, camera.eye.y + ray.y * distance,
               camera.eye.z + ray.z * distance};
  float sum = 0, weight = 0.5F;
#pragma unroll
  for (int octave = 0; octave < 3; ++octave) {
    sum += weight * (__sinf(at.x) * __cosf(at.y) + __sinf(at.y) * __cosf(at.z) + __sinf(at.z) * __cosf(at.x));
    at = {at.y * 2.1F, at.z * 2.1F, at.x * 2.1F};
    weight /= 2;
  }
  return __saturatef(sum);
}

__device__ float mean_of_rays(float value) {
  for (int apart = rays_a_pixel / 2; apart > 0; apart /= 2) value += __shfl_xor_sync(~0U, value, apart);
  return value / rays_a_pixel;
}

__device__ void store_pixel(float3* image, float3 light) {
  const float3 mean = {mean_of_rays(light.x), mean_of_rays(light.y), mean_of_rays(light.z)};
  if (threadIdx.x == 0) image[blockIdx.y * width + blockIdx.x * blockDim.y + threadIdx.y] = mean;
}

__global__ void render(float3* image, int steps) {
  const float3 ray = ray_direction();
  const float stride = camera.depth / steps;
  float thin = 0, dense = 0, unblocked = 1;
  for (int step = 0; step < steps; ++step) {
    const float density = density_along(ray, step * stride);
    const float scattered = unblocked * density * stride;
    thin += scattered * (1 - density);
    dense += scattered * density;
    unblocked -= scattered;
  }
  const float3 a = material.thin_colour, b = material.dense_colour;
  store_pixel(image, {thin * a.x + dense * b.x, thin * a.y + dense * b.y, thin * a.z + dense * b.z});
}

/// The cloud against a white light.
__global__ void render_spectrum(float3* image, int steps) {
  const float3 ray = ray_direction();
  const float stride = camera.depth / steps;
  float unblocked[wavelengths];
#pragma unroll
  for (float& each : unblocked) each = 1;
  for (int step = 0; step < steps; ++step) {
    const float matter = density_along(ray, step * stride) * stride;
#pragma unroll
    for (int i = 0; i < wavelengths; ++i) unblocked[i] *= 1 - matter * material.absorption[i];
  }
  constexpr int band = wavelengths / 3;
  float3 light = {0, 0, 0};
#pragma unroll
  for (int i = 0; i < band; ++i) {
    light = {light.x + unblocked[i], light.y + unblocked[band + i], light.z + unblocked[2 * band + i]};
  }
  store_pixel(image, {light.x / band, light.y / band, light.z / band});
}

namespace {

struct Options {
  bool is_spectral = false;
  int pixels_a_block = 8;
  int steps = 0;
};

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

Options parse(int argc, char** argv) {
  Options options;
  bool has_small_blocks = false;
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    if (word == "--spectral") {
      options.is_spectral = true;
    } else if (word == "--small-blocks") {
      has_small_blocks = true;
    } else if (word == "--steps" && i + 1 < argc && std::atoi(argv[i + 1]) > 0) {
      options.steps = std::atoi(argv[++i]);
    } else {
      throw std::invalid_argument("usage: volume_renderer [--spectral [--small-blocks]] [--steps N]");
    }
  }
  if (options.is_spectral && !has_small_blocks) options.pixels_a_block = 32;
  if (options.steps == 0) options.steps = options.is_spectral ? 16 : 6000;
  return options;
}

void set_scene() {
  const Camera view = {{0.3F, 1.1F, -4}, 1.0F / height, 8};
  Material cloud = {{0.3F, 0.5F, 0.9F}, {1, 0.8F, 0.5F}, {}};
  for (int i = 0; i < wavelengths; ++i) cloud.absorption[i] = 0.2F + 0.8F * i / wavelengths;
  check(cudaMemcpyToSymbol(camera, &view, sizeof(view)));
  check(cudaMemcpyToSymbol(material, &cloud, sizeof(cloud)));
}

std::vector<float> render_image(const Options& options) {
  std::vector<float> channels(3 * width * height);
  const size_t size = channels.size() * sizeof(float);
  float3* image = nullptr;
  check(cudaMalloc(&image, size));
  const dim3 grid(width / options.pixels_a_block, height), block(rays_a_pixel, options.pixels_a_block);
  const auto kernel = options.is_spectral ? render_spectrum : render;
  kernel<<<grid, block>>>(image, options.steps);
  check(cudaGetLastError());
  check(cudaMemcpy(channels.data(), image, size, cudaMemcpyDeviceToHost));
  check(cudaFree(image));
  return channels;
}

void describe(const std::vector<float>& channels) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(channels.data());
  unsigned long long checksum = 0xcbf29ce484222325;  // FNV-1a
  for (size_t i = 0; i < channels.size() * sizeof(float); ++i)
    checksum = (checksum ^ bytes[i]) * 0x100000001b3;
  double sum = 0;
  for (const float each : channels) sum += each;
  if (!std::isnormal(sum)) throw std::runtime_error("the image is black, or not made of numbers");
  std::printf("%dx%d image, brightness %.4f, checksum %016llx\n", width, height, sum / channels.size(),
              checksum);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const Options options = parse(argc, argv);
    set_scene();
    describe(render_image(options));
    return 0;
  } catch (const std::invalid_argument& usage) {
    std::fprintf(stderr, "%s\n", usage.what());
    return 2;
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "could not render: %s\n", error.what());
    return 1;
  }
}
