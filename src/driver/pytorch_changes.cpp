#include "driver/pytorch_changes.hpp"

#include <array>
#include <atomic>
#include <utility>

#include "driver/pytorch.hpp"
#include "driver/pytorch_storages.hpp"

namespace unstick::driver::pytorch {
namespace {

constexpr const char* count_name = "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE";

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

std::atomic<void (*)(const Tensor&)> own_count;
std::atomic<void (*)(std::span<const uint64_t>, Changer)> change_listener;
std::array<std::atomic<Write>, write_names.size()> own_writes;
std::array<std::atomic<Reshape>, reshape_names.size()> own_reshapes;

thread_local Tensor being_reshaped = nullptr;

struct Reshaping {
  ~Reshaping() { being_reshaped = outer; }

  Tensor outer;
};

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

template <size_t... Writes, size_t... Reshapes>
void watch_operations(std::index_sequence<Writes...>, std::index_sequence<Reshapes...>) {
  (find_own(own_writes[Writes], "libtorch_cpu.so", write_names[Writes]), ...);
  (find_own(own_reshapes[Reshapes], "libtorch_cpu.so", reshape_names[Reshapes]), ...);
  const std::array hooks{Import(write_names[Writes], report_and_write<Writes>)...,
                         Import(reshape_names[Reshapes], Reshape{reshape_unreported<Reshapes>})...};
  for (const char* each : {"libtorch_cpu.so", "libtorch_cuda.so", "libtorch_python.so"})
    rebind(loaded_library(each), hooks);
}

}  // namespace

void report_changes(std::span<const uint64_t> starts, Changer changer) {
  change_listener.load()(starts, changer);
}

void watch_changes(void (*listener)(std::span<const uint64_t>, Changer)) {
  find_own(own_count, "libtorch_cpu.so", count_name);
  change_listener = listener;
  rebind_all("libtorch_cpu.so", std::array{Import(count_name, count_and_report<Changer::latest_work>)});
  rebind_all("libtorch_python.so", std::array{Import(count_name, count_and_report<Changer::compiled_code>)});
  watch_operations(std::make_index_sequence<write_names.size()>(),
                   std::make_index_sequence<reshape_names.size()>());
}

void stop_watching_changes() {
  change_listener = [](std::span<const uint64_t>, Changer) {};
}

}  // namespace unstick::driver::pytorch
