// Handles and plans of NVIDIA's libraries that outlive a fault.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cufft.h>
#include <curand.h>
#include <cusolverDn.h>
#include <cusparse.h>
#ifdef HAVE_CUDNN
#include <cudnn.h>
#endif

#include <numbers>
#include <thread>

#include "vectors.hpp"

namespace {

constexpr int side = 64;
constexpr int area = side * side;
constexpr float zero = 0;

/// The factor differs, so that the first result can't pass for the second.
template <typename Use>
void before_and_after(const Use& use) {
  use(1.0F);
  disturb();
  use(2.0F);
}

void cublas() {
  const float* twos = device_floats(area, 2);
  float* product = device_floats(area, 0);
  cudaStream_t stream;
  cublasHandle_t handle;
  OK(cudaStreamCreate(&stream));
  OK(cublasCreate(&handle));
  OK(cublasSetStream(handle, stream));
  before_and_after([&](float factor) {
    float sum = 0;
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &factor, twos, side, twos, side, &zero,
                   product, side));
    OK(cublasSasum(handle, area, product, 1, &sum));
    std::printf("sum of the product: %a\n", sum);
    EXPECT_EQ(sum, factor * 4 * side * area);
  });
  OK(cublasDestroy(handle));
}

TEST(Libraries, cublas) { cublas(); }

/// cuBLAS waits for a scalar itself, and some routines keep their lock if that fails.
TEST(Libraries, cublas_scalars_retried) {
  constexpr int length = 1 << 20;
  const float* twos = device_floats(length, 2);
  cublasHandle_t handle;
  OK(cublasCreate(&handle));
  const auto expect_retry_to_give = [&](float expected, const auto& routine) {
    float undisturbed = 0, result = 0;
    OK(routine(&undisturbed));
    EXPECT_FLOAT_EQ(undisturbed, expected);
    configured(store_at, 1, 1)(nowhere);
    EXPECT_NE(routine(&result), CUBLAS_STATUS_SUCCESS);
    for (int tries = 1; result = 0, routine(&result) != CUBLAS_STATUS_SUCCESS; ++tries) EXPECT_LT(tries, 3);
    EXPECT_EQ(result, undisturbed);
    cudaGetLastError();
  };
  expect_retry_to_give(4 * length,
                       [&](float* dot) { return cublasSdot(handle, length, twos, 1, twos, 1, dot); });
  expect_retry_to_give(2048, [&](float* norm) { return cublasSnrm2(handle, length, twos, 1, norm); });
  const auto largest = [&](float* place) {
    int index = 0;
    const cublasStatus_t status = cublasIsamax(handle, length, twos, 1, &index);
    *place = static_cast<float>(index);
    return status;
  };
  expect_retry_to_give(1, largest);
  expect_retry_to_give(2 * length, [&](float* sum) { return cublasSasum(handle, length, twos, 1, sum); });

  float place = 0;
  configured(store_at, 1, 1)(nowhere);
  EXPECT_NE(largest(&place), CUBLAS_STATUS_SUCCESS);
  std::thread([&] {
    for (int tries = 1; largest(&place) != CUBLAS_STATUS_SUCCESS; ++tries) EXPECT_LT(tries, 3);
    EXPECT_EQ(place, 1);
  }).join();
  cudaGetLastError();
  OK(cublasDestroy(handle));
}

void cublas_lt() {
  constexpr size_t scratch_size = 4 << 20;
  void* scratch = workspace(scratch_size);
  const float* twos = device_floats(area, 2);
  float* product = device_floats(area, 0);
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t layout;
  cublasLtMatmulPreference_t preference;
  OK(cublasLtCreate(&handle));
  OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F));
  OK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, side, side, side));
  OK(cublasLtMatmulPreferenceCreate(&preference));
  OK(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &scratch_size,
                                          sizeof(scratch_size)));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  OK(cublasLtMatmulAlgoGetHeuristic(handle, operation, layout, layout, layout, layout, preference, 1, &best,
                                    &found));
  EXPECT_EQ(found, 1);
  before_and_after([&](float factor) {
    OK(cublasLtMatmul(handle, operation, &factor, twos, layout, twos, layout, &zero, product, layout, product,
                      layout, &best.algo, scratch, scratch_size, nullptr));
    expect_all(product, area, factor * 4 * side);
  });
  OK(cublasLtDestroy(handle));
}

TEST(Libraries, cublas_lt) { cublas_lt(); }

#ifdef HAVE_CUDNN
TEST(Libraries, cudnn) {
  constexpr int channels = 8, width = 16, window = 3, narrower = width - window + 1;
  constexpr int outputs = channels * narrower * narrower;
  constexpr auto algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  const float* image = device_floats(channels * width * width, 1);
  const float* weights = device_floats(channels * channels * window * window, 2);
  float* result = device_floats(outputs, 0);
  const auto tensor = [](int extent) {
    cudnnTensorDescriptor_t made;
    OK(cudnnCreateTensorDescriptor(&made));
    OK(cudnnSetTensor4dDescriptor(made, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, channels, extent, extent));
    return made;
  };
  cudnnHandle_t handle;
  cudnnFilterDescriptor_t filter;
  cudnnConvolutionDescriptor_t convolution;
  OK(cudnnCreate(&handle));
  const cudnnTensorDescriptor_t input = tensor(width), output = tensor(narrower);
  OK(cudnnCreateFilterDescriptor(&filter));
  OK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, channels, channels, window,
                                window));
  OK(cudnnCreateConvolutionDescriptor(&convolution));
  OK(cudnnSetConvolution2dDescriptor(convolution, 0, 0, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                     CUDNN_DATA_FLOAT));
  size_t scratch_size = 0;
  OK(cudnnGetConvolutionForwardWorkspaceSize(handle, input, filter, convolution, output, algorithm,
                                             &scratch_size));
  void* scratch = workspace(scratch_size);
  before_and_after([&](float factor) {
    OK(cudnnConvolutionForward(handle, &factor, input, image, filter, weights, convolution, algorithm,
                               scratch, scratch_size, &zero, output, result));
    expect_all(result, outputs, factor * 2 * channels * window * window);
  });
  OK(cudnnDestroy(handle));
}
#endif

/// Transforms a pure tone, whose spectrum is a single peak.
void find_tone(cufftHandle plan, int length, int frequency) {
  std::vector<cufftComplex> values(length);
  for (int i = 0; i < length; ++i) {
    const double angle = 2 * std::numbers::pi * frequency * i / length;
    values[i] = {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
  }
  cufftComplex* data = upload(values);
  OK(cufftExecC2C(plan, data, data, CUFFT_FORWARD));
  values = download(data, length);
  std::printf("peak of the spectrum: %a\n", values[frequency].x);
  for (int i = 0; i < length; ++i) {
    const int expected = i == frequency ? length : 0;
    const double seen = std::hypot(values[i].x, values[i].y);
    EXPECT_LT(std::abs(seen - expected), 1e-4 * length) << "frequency " << i << " has " << seen;
  }
}

template <int length>
void cufft() {
  cufftHandle plan;
  cufftHandle not_yet_used;
  OK(cufftPlan1d(&plan, length, CUFFT_C2C, 1));
  OK(cufftPlan1d(&not_yet_used, 2 * length, CUFFT_C2C, 1));
  before_and_after([&](float factor) { find_tone(plan, length, 5 * factor); });
  find_tone(not_yet_used, 2 * length, 3);
  OK(cufftDestroy(not_yet_used));
  OK(cufftDestroy(plan));
}

TEST(Libraries, cufft_power_of_two) { cufft<count>(); }
TEST(Libraries, cufft_mixed_radix) { cufft<3 * 5 * 7 * 1024>(); }

void curand() {
  constexpr size_t length = 16384;  // Several numbers from each of the generator's 4,096 states.
  unsigned* numbers = upload(std::vector<unsigned>(4 * length));
  const auto seeded = [] {
    curandGenerator_t generator;
    OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_XORWOW));
    OK(curandSetPseudoRandomGeneratorSeed(generator, 1));
    return generator;
  };
  const curandGenerator_t disturbed = seeded();
  OK(curandGenerate(disturbed, numbers, length));

  disturb();
  OK(curandGenerate(disturbed, numbers + length, length));
  const curandGenerator_t fresh = seeded();
  OK(curandGenerate(fresh, numbers + 2 * length, length));
  OK(curandGenerate(fresh, numbers + 3 * length, length));
  const std::vector<unsigned> seen = download(numbers, 4 * length);
  for (size_t i = 0; i < 2 * length; ++i) EXPECT_EQ(seen[i], seen[2 * length + i]);
  EXPECT_NE(seen[0], seen[length]) << "the sequence began again";
  std::printf("%u, and later %u\n", seen[0], seen[length]);
  OK(curandDestroyGenerator(disturbed));
  OK(curandDestroyGenerator(fresh));
}

TEST(Libraries, curand) { curand(); }

void cusolver() {
  std::vector<float> values(area, 1);
  for (int i = 0; i < side; ++i) values[i * side + i] += side;  // Each row sums to twice the side.
  int* pivots = upload(std::vector<int>(side));
  int* status = upload(std::vector<int>(1));
  cusolverDnHandle_t handle;
  OK(cusolverDnCreate(&handle));
  before_and_after([&](float factor) {
    float* matrix = upload(values);
    float* solution = device_floats(side, factor * 2 * side);
    int scratch_length = 0;
    OK(cusolverDnSgetrf_bufferSize(handle, side, side, matrix, side, &scratch_length));
    auto* scratch = static_cast<float*>(workspace(scratch_length * sizeof(float)));
    OK(cusolverDnSgetrf(handle, side, side, matrix, side, scratch, pivots, status));
    OK(cusolverDnSgetrs(handle, CUBLAS_OP_N, side, 1, matrix, side, pivots, solution, side, status));
    expect_all(solution, side, factor);
  });
  OK(cusolverDnDestroy(handle));
}

TEST(Libraries, cusolver) { cusolver(); }

void cusparse() {
  std::vector<int> row_starts{0}, columns;
  for (int row = 0; row < count; ++row) {
    columns.push_back(row / 2);
    columns.push_back(row / 2 + count / 2);
    row_starts.push_back(columns.size());
  }
  float* result = device_floats(count, 0);
  cusparseHandle_t handle;
  cusparseSpMatDescr_t matrix;
  cusparseDnVecDescr_t input, output;
  OK(cusparseCreate(&handle));
  OK(cusparseCreateCsr(&matrix, count, count, columns.size(), upload(row_starts), upload(columns),
                       device_floats(columns.size(), 3), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                       CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
  OK(cusparseCreateDnVec(&input, count, device_floats(count, 5), CUDA_R_32F));
  OK(cusparseCreateDnVec(&output, count, result, CUDA_R_32F));
  const auto call = [&](auto function, float factor, auto last) {
    OK(function(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &factor, matrix, input, &zero, output, CUDA_R_32F,
                CUSPARSE_SPMV_ALG_DEFAULT, last));
  };
  size_t scratch_size = 0;
  call(cusparseSpMV_bufferSize, 1, &scratch_size);
  void* scratch = workspace(scratch_size);
  call(cusparseSpMV_preprocess, 1, scratch);
  before_and_after([&](float factor) {
    call(cusparseSpMV, factor, scratch);
    expect_all(result, count, factor * 2 * 3 * 5);
  });
  OK(cusparseDestroy(handle));
}

TEST(Libraries, cusparse) { cusparse(); }

TEST(Libraries, first_used_late) {
  fault();
  for (const auto use : {cublas, cublas_lt, cufft<count>, curand, cusolver, cusparse}) use();
}

}  // namespace
