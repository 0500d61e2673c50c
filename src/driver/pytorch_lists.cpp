#include "driver/pytorch_lists.hpp"

#include <array>
#include <atomic>
#include <charconv>
#include <vector>

#include "driver/errors.hpp"
#include "driver/imports.hpp"
#include "driver/pytorch.hpp"
#include "driver/pytorch_changes.hpp"
#include "driver/pytorch_storages.hpp"
#include "support/per_thread.hpp"

namespace unstick::driver::pytorch {
namespace {

constexpr const char* file = "libtorch_cuda.so";

/// `at::TensorList`.
struct List {
  const uint64_t* tensors;
  size_t count;
};

// An operation changes the list that comes first; a fused optimiser's state goes with that. The others
// differ, so every register that may hold one is passed on, and more of the stack than any of them takes.
// That is harmless on x86-64.
using Words = std::array<uint64_t, 2>;
using Reals = std::array<double, 2>;
using OnStack = std::array<uint64_t, 16>;
using Operation = void (*)(List, Words, Words, Reals, Reals, Reals, Reals, OnStack);

/// `split_with_sizes_copy`, whose list comes last.
using Split = void (*)(Words, Words, List);
constexpr const char* split_name =
    "_ZN2at6native30split_with_sizes_copy_out_cudaERKNS_6TensorEN3c108ArrayRefIlEElNS5_IS1_EE";

std::array<std::atomic<Operation>, 128> own_operations;
std::atomic<Split> own_split;

void report(List list, Changer changer) {
  struct Starts : std::vector<uint64_t> {};
  std::vector<uint64_t>& starts = PerThread<Starts>::get();
  starts.clear();
  for (const uint64_t each : std::span(list.tensors, list.count)) starts.push_back(memory_of(each));
  report_changes(starts, changer);
}

template <size_t Which, class... Others>
void operate_and_report(List list, Others... others) {
  report(list, Changer::list_operation);
  own_operations[Which].load()(list, others...);
  report(list, Changer::latest_work);
}

void split_and_report(Words first, Words second, List list) {
  report(list, Changer::list_operation);
  own_split.load()(first, second, list);
  report(list, Changer::latest_work);
}

constexpr auto hooks = []<size_t... Which>(std::index_sequence<Which...>) {
  return std::array<Operation, sizeof...(Which)>{operate_and_report<Which>...};
}
(std::make_index_sequence<own_operations.size()>());

/// Whether it is `at::native::NAME_cuda_(at::TensorList, ...)`. The last underscore stands for "in place".
bool changes_list(std::string_view symbol) {
  constexpr std::string_view scope = "_ZN2at6native", list_first = "EN3c108ArrayRefINS_6TensorEEE";
  if (!symbol.starts_with(scope)) return false;
  size_t length = 0;
  const std::string_view rest(std::from_chars(symbol.begin() + scope.size(), symbol.end(), length).ptr,
                              symbol.end());
  return length < rest.size() && rest.substr(0, length).ends_with("_cuda_") &&
         rest.substr(length).starts_with(list_first);
}

}  // namespace

void watch_lists() {
  std::vector<Import> imports;
  for (const std::string_view name : imported_names(loaded_library(file), changes_list)) {
    if (imports.size() == hooks.size())
      throw Failure(CUDA_ERROR_NOT_SUPPORTED, "it has too many operations on lists");
    find_own(own_operations[imports.size()], file, name.data());
    imports.emplace_back(name, hooks[imports.size()]);
  }
  find_own(own_split, file, split_name);
  imports.emplace_back(split_name, split_and_report);
  rebind(loaded_library(file), imports);
}

}  // namespace unstick::driver::pytorch
