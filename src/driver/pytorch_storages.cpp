#include "driver/pytorch_storages.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <atomic>
#include <utility>

#include "driver/errors.hpp"
#include "driver/imports.hpp"
#include "driver/pytorch.hpp"

namespace unstick::driver::pytorch {
namespace {

/// `c10::TensorImpl`, whose content is its storage, and `c10::StorageImpl`, whose content is its memory.
struct Counted {
  uint64_t virtuals;
  uint32_t references;
  uint32_t weak_references;
  uint64_t content;
};

/// `at::Tensor`.
using Tensor = const Counted*;

/// `at::detail::empty_generic` and `empty_strided_generic`, which take at most seven words after the result.
using Make = Tensor* (*)(Tensor*, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
constexpr std::array make_names{
    "_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8"
    "optionalINS1_12MemoryFormatEE",
    "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_"
    "10ScalarTypeE"};
constexpr const char* resize_name = "_ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm";
constexpr const char* count_name = "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE";

/// `c10::detail::torchCheckFail`, for each layout of `std::string`. It is first given its caller's name.
using FailCheck = void (*)(const char*, const char*, uint32_t, uint64_t);
constexpr std::array fail_names{
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"};
constexpr std::string_view refuser = "throw_data_ptr_access_error";

/// The checks that a result doesn't overlap itself, and the operations that make none. Each takes the tensor,
/// and at most two more words.
using Write = uint64_t (*)(const Tensor&, uint64_t, uint64_t);
constexpr std::array write_names{"_ZN2at26assert_no_internal_overlapERKNS_10TensorBaseE",
                                 "_ZN2at20has_internal_overlapERKNS_10TensorBaseE",
                                 "_ZN2at4_ops5zero_4callERNS_6TensorE",
                                 "_ZN2at4_ops5copy_4callERNS_6TensorERKS2_b",
                                 "_ZN2at4_ops12fill__Scalar4callERNS_6TensorERKN3c106ScalarE"};

/// These count a change but write nothing: they give a tensor another shape or storage, as cuDNN's RNNs do
/// for their weights in each call. Each takes the tensor, and at most seven more words.
using Reshape = uint64_t (*)(const Tensor&, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                             uint64_t);
constexpr std::array reshape_names{
    "_ZN2at4_ops19set__source_Storage4callERNS_6TensorEN3c107StorageE",
    "_ZN2at4_ops34set__source_Storage_storage_offset4callERNS_6TensorEN3c107StorageENS4_6SymIntENS4_"
    "8ArrayRefIS6_EES8_",
    "_ZN2at4_ops18set__source_Tensor4callERNS_6TensorERKS2_",
    "_ZN2at4_ops11as_strided_4callERKNS_6TensorEN3c108ArrayRefINS5_6SymIntEEES8_St8optionalIS7_E",
    "_ZN2at4_ops7resize_4callERKNS_6TensorEN3c108ArrayRefINS5_6SymIntEEESt8optionalINS5_12MemoryFormatEE",
    "_ZN2at4_ops2t_4callERNS_6TensorE",
    "_ZN2at4_ops10transpose_4callERNS_6TensorEll",
    "_ZN2at4_ops8squeeze_4callERNS_6TensorE",
    "_ZN2at4_ops12squeeze__dim4callERNS_6TensorEl",
    "_ZN2at4_ops13squeeze__dims4callERNS_6TensorEN3c108ArrayRefIlEE",
    "_ZN2at4_ops10unsqueeze_4callERNS_6TensorEl"};

std::array<std::atomic<Make>, make_names.size()> own_makes;
std::atomic<void (*)(uint64_t, size_t)> own_resize;
std::atomic<void (*)(const Tensor&)> own_count;
std::atomic<void (*)()> before_storage;
std::atomic<void (*)(uint64_t)> after_storage;
std::atomic<void (*)(std::span<const uint64_t>, Changer)> change_listener;
std::array<std::atomic<Write>, write_names.size()> own_writes;
std::array<std::atomic<Reshape>, reshape_names.size()> own_reshapes;
std::atomic<FailCheck> own_fail;
std::atomic<void (*)()> refusal_listener;

thread_local Tensor being_reshaped = nullptr;

struct Reshaping {
  ~Reshaping() { being_reshaped = outer; }

  Tensor outer;
};

template <size_t Which>
Tensor* make_and_report(Tensor* result, uint64_t first, uint64_t second, uint64_t third, uint64_t fourth,
                        uint64_t fifth, uint64_t sixth, uint64_t seventh) {
  before_storage.load()();
  own_makes[Which].load()(result, first, second, third, fourth, fifth, sixth, seventh);
  after_storage.load()((*result)->content);
  return result;
}

void resize_and_report(uint64_t storage, size_t size) {
  before_storage.load()();
  own_resize.load()(storage, size);
  after_storage.load()(storage);
}

void report_change(const Tensor& tensor, Changer changer) {
  report_changes(std::array{memory_of(address_of(tensor))}, changer);
}

template <Changer By>
void count_and_report(const Tensor& tensor) {
  own_count.load()(tensor);
  if (tensor != being_reshaped) report_change(tensor, By);
}

template <size_t Which>
uint64_t report_and_write(const Tensor& tensor, uint64_t second, uint64_t third) {
  report_change(tensor, Changer::next_operation);
  return own_writes[Which].load()(tensor, second, third);
}

template <size_t Which, class... Others>
uint64_t reshape_unreported(const Tensor& tensor, Others... others) {
  const Reshaping scope{std::exchange(being_reshaped, tensor)};
  return own_reshapes[Which].load()(tensor, others...);
}

void report_and_fail(const char* function, const char* file, uint32_t line, uint64_t message) {
  if (function == refuser) refusal_listener.load()();
  own_fail.load()(function, file, line, message);
}

template <class Function>
void find_own(std::atomic<Function>& own, const char* file, const char* name) {
  own = reinterpret_cast<Function>(function_of(file, name));
}

void rebind_all(const char* file, std::span<const Import> hooks) {
  if (rebind(loaded_library(file), hooks) < hooks.size())
    throw Failure(CUDA_ERROR_NOT_SUPPORTED, fmt::format("the calls of {} can't be followed", file));
}

void rebind_any(std::span<const Import> hooks) {
  for (const char* each : {"libtorch_cpu.so", "libtorch_cuda.so", "libtorch_python.so"})
    rebind(loaded_library(each), hooks);
}

template <size_t... Which>
void watch_reshapes(std::index_sequence<Which...>) {
  (find_own(own_reshapes[Which], "libtorch_cpu.so", reshape_names[Which]), ...);
  rebind_any(std::array{Import(reshape_names[Which], Reshape{reshape_unreported<Which>})...});
}

}  // namespace

void watch_storages(void (*before)(), void (*after)(uint64_t)) {
  for (size_t i = 0; i < make_names.size(); ++i) find_own(own_makes[i], "libtorch_cpu.so", make_names[i]);
  find_own(own_resize, "libtorch_cuda.so", resize_name);
  before_storage = before;
  after_storage = after;
  const std::array hooks{Import(make_names[0], make_and_report<0>), Import(make_names[1], make_and_report<1>),
                         Import(resize_name, resize_and_report)};
  rebind_all("libtorch_cuda.so", hooks);
}

bool has_memory(uint64_t storage, uint64_t start) {
  const auto* known = as_pointer<const Counted*>(storage);
  return known->references != 0 && known->content == start;
}

uint64_t memory_of(uint64_t tensor) {
  const uint64_t storage = as_pointer<const Counted*>(tensor)->content;
  return storage != 0 ? as_pointer<const Counted*>(storage)->content : 0;
}

void report_changes(std::span<const uint64_t> starts, Changer changer) {
  change_listener.load()(starts, changer);
}

void watch_changes(void (*listener)(std::span<const uint64_t>, Changer)) {
  find_own(own_count, "libtorch_cpu.so", count_name);
  for (size_t i = 0; i < write_names.size(); ++i) find_own(own_writes[i], "libtorch_cpu.so", write_names[i]);
  change_listener = listener;
  rebind_all("libtorch_cpu.so", std::array{Import(count_name, count_and_report<Changer::latest_work>)});
  rebind_all("libtorch_python.so", std::array{Import(count_name, count_and_report<Changer::compiled_code>)});
  rebind_any(
      std::array{Import(write_names[0], report_and_write<0>), Import(write_names[1], report_and_write<1>),
                 Import(write_names[2], report_and_write<2>), Import(write_names[3], report_and_write<3>),
                 Import(write_names[4], report_and_write<4>)});
  watch_reshapes(std::make_index_sequence<reshape_names.size()>());
}

void watch_refusals(void (*listener)()) {
  const char* name = fail_names[dlsym(loaded_library("libc10.so"), fail_names[0]) != nullptr ? 0 : 1];
  find_own(own_fail, "libc10.so", name);
  refusal_listener = listener;
  rebind_all("libc10.so", std::array{Import(name, report_and_fail)});
}

void stop_watching() {
  change_listener = [](std::span<const uint64_t>, Changer) {};
  refusal_listener = [] {};
}

}  // namespace unstick::driver::pytorch
