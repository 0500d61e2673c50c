#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "support/descriptor.hpp"
#include "support/mutex.hpp"

namespace unstick {

/// Gives copies of descriptors to any process that shows a secret. The service listens on a local socket from
/// the first offer on, and so must never be destroyed.
class DescriptorService {
 public:
  using Random = std::array<uint64_t, 2>;

  struct Claim {
    Random service;
    Random secret;
    bool operator==(const Claim&) const = default;
  };

  /// The descriptor must stay open until it is withdrawn. Nothing if the service can't be started.
  std::optional<Claim> offer(int descriptor);
  void withdraw(const Claim& claim);
  bool is_own(const Claim& claim);

  /// Empty if the descriptor is not on offer.
  static Descriptor fetch(const Claim& claim);

 private:
  bool start();
  void serve(const Descriptor& caller);

  Mutex<LockKind::descriptor_service> mutex_;
  Descriptor listener_;
  Random name_{};
  std::map<Random, int> offers_;
};

}  // namespace unstick
