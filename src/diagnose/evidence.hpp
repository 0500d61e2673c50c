#pragma once

#include "objects/code/function.hpp"
#include "report/event.hpp"
#include "support/host_mappings.hpp"

/// Arguments that point where a kernel has no business. The driver gives the sizes of parameters and not
/// their types, so any word that looks like an address is taken for one.
namespace unstick::diagnose {

/// For a launch whose arguments the driver has read.
void find_pointers(const objects::Kernel& kernel, void** parameters, void** extra, objects::Pointers& into);

/// Judges addresses by the state of the process's memory now.
class Examiner {
 public:
  /// A structure often has padding, or host pointers that are not for the kernel. So its words are looked at
  /// only if `is_bad_address`.
  Examiner(CUdevice device, bool is_bad_address) : device_(device), is_bad_address_(is_bad_address) {}

  void add_evidence(const objects::Pointers& pointers, std::vector<report::Evidence>& into);

 private:
  bool is_plain_host_memory(uint64_t address);

  const CUdevice device_;
  const bool is_bad_address_;
  std::optional<std::vector<HostMapping>> host_memory_;
};

}  // namespace unstick::diagnose
