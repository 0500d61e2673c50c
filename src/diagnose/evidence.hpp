#pragma once

#include "objects/code/function.hpp"
#include "report/event.hpp"
#include "support/host_mappings.hpp"

/// Arguments that point where a kernel has no business. The driver gives the sizes of parameters and not
/// their types, so any word that looks like an address is taken for one.
namespace unstick::diagnose {

/// For a launch whose arguments the driver has read.
void find_pointers(const objects::Kernel& kernel, void** parameters, void** extra, objects::Pointers& into);

/// Judges addresses by the state of the process's memory now. An argument is evidence only if the illegal
/// access was to the same buffer, or beside it: a structure often holds host pointers that are not for the
/// kernel.
class Examiner {
 public:
  explicit Examiner(const report::Event& event) : device_(event.device), access_(event.access) {}

  void add_evidence(const objects::LaunchRecord& suspect, std::vector<report::Evidence>& into);

  std::optional<report::Evidence::Memory> memory_accessed();

 private:
  std::optional<Range> plain_host_memory_at(uint64_t address);

  const CUdevice device_;
  const std::optional<report::Access> access_;
  std::optional<std::vector<HostMapping>> host_memory_;
};

}  // namespace unstick::diagnose
