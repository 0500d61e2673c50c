#include "recovery/blockers.hpp"

#include <fmt/core.h>

#include <fstream>

#include "objects/code/constants.hpp"
#include "objects/core/uncarried.hpp"
#include "objects/graphs/executable.hpp"
#include "recovery/host_work.hpp"
#include "recovery/lost_tensors.hpp"

namespace unstick::recovery {
namespace {

objects::RecoveryBlockers besides_graphs() {
  objects::RecoveryBlockers found = objects::uncarried::blockers();
  for (objects::RecoveryBlocker& each : objects::constants::blockers()) found.push_back(std::move(each));
  if (const auto of_pytorch = lost_tensors::blocker()) found.push_back(*of_pytorch);
  if (driver::library::is_also_used_directly()) {
    found.emplace_back().what = "whatever the program made by loading the driver by its path";
  }
  return found;
}

/// A network card may have been given the GPU's memory by its address in the old instance, and no call of
/// CUDA's shows that.
bool has_rdma_device() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/infiniband/uverbs") != line.npos) return true;
  }
  return false;
}

}  // namespace

objects::RecoveryBlockers known_blockers() {
  objects::RecoveryBlockers found = besides_graphs();
  for (objects::RecoveryBlocker& each : objects::GraphBlockers::all()) found.push_back(std::move(each));
  return found;
}

objects::RecoveryBlockers find_blockers() {
  objects::RecoveryBlockers found = besides_graphs();
  for (objects::RecoveryBlocker& each : objects::Executable::read_all()) found.push_back(std::move(each));
  const auto waiting = host_work::waiting();
  if (std::any_of(waiting.begin(), waiting.end(),
                  [](const auto& each) { return each.second.kind == driver::xla::Callback::unknown; }))
    found.push_back({"the pending callbacks of a version of XLA that unstick doesn't know"});
  if (has_rdma_device())
    found.push_back({.what = "any GPU memory that is registered with an InfiniBand or other RDMA device",
                     .resettable = true,
                     .outlasts_reset = true});
  return found;
}

std::string as_reason(const objects::RecoveryBlockers& blockers) {
  constexpr size_t most_shown = 12;
  std::string text = "it would lose ";
  for (size_t i = 0; i < std::min(blockers.size(), most_shown); ++i)
    text += (i > 0 ? "; " : "") + blockers[i].what;
  return blockers.size() > most_shown ? fmt::format("{}; and {} more", text, blockers.size() - most_shown)
                                      : text;
}

std::string advice_for(const objects::RecoveryBlockers& blockers) {
  if (std::all_of(blockers.begin(), blockers.end(), [](const auto& each) { return each.resettable; }))
    return "--allow-reset, if that state may start afresh";
  if (std::any_of(blockers.begin(), blockers.end(), [](const auto& each) { return each.outlasts_reset; }))
    return "--exit-if-stuck to be restarted";
  return "cudaDeviceReset() for a working GPU, or --exit-if-stuck to be restarted";
}

}  // namespace unstick::recovery
