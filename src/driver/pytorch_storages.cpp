#include "driver/pytorch_storages.hpp"

#include <dlfcn.h>

#include <array>
#include <atomic>

#include "driver/imports.hpp"
#include "driver/pytorch.hpp"

namespace unstick::driver::pytorch {
namespace {

/// `at::detail::empty_generic` and `empty_strided_generic`, which take at most seven words after the result.
using Make = Tensor* (*)(Tensor*, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
constexpr std::array make_names{
    "_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8"
    "optionalINS1_12MemoryFormatEE",
    "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_"
    "10ScalarTypeE"};
constexpr const char* resize_name = "_ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm";

/// `c10::detail::torchCheckFail`, for each layout of `std::string`. It is first given its caller's name.
using FailCheck = void (*)(const char*, const char*, uint32_t, uint64_t);
constexpr std::array fail_names{
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"};
constexpr std::string_view refuser = "throw_data_ptr_access_error";

std::array<std::atomic<Make>, make_names.size()> own_makes;
std::atomic<void (*)(uint64_t, size_t)> own_resize;
std::atomic<void (*)()> before_storage;
std::atomic<void (*)(uint64_t)> after_storage;
std::atomic<FailCheck> own_fail;
std::atomic<void (*)()> refusal_listener;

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

void report_and_fail(const char* function, const char* file, uint32_t line, uint64_t message) {
  if (function == refuser) refusal_listener.load()();
  own_fail.load()(function, file, line, message);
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

void watch_refusals(void (*listener)()) {
  const char* name = fail_names[dlsym(loaded_library("libc10.so"), fail_names[0]) != nullptr ? 0 : 1];
  find_own(own_fail, "libc10.so", name);
  refusal_listener = listener;
  rebind_all("libc10.so", std::array{Import(name, report_and_fail)});
}

void stop_watching_refusals() {
  refusal_listener = [] {};
}

}  // namespace unstick::driver::pytorch
