#pragma once

#include "diagnose/overruns.hpp"
#include "recovery/stored_addresses.hpp"
#include "report/event.hpp"

/// Looks for data that the kernel behind an illegal access may have overwritten. `diagnose/overruns.hpp` has
/// the rules. All of this runs under an `ExclusiveScope`.
namespace unstick::recovery {

class DamageCheck {
 public:
  /// Call either while the faulted instance is current. The first is for a fault that is no illegal access,
  /// and looks only at the guards.
  DamageCheck();
  explicit DamageCheck(diagnose::SuspectArguments suspects);

  /// Nothing if the kernel driver didn't answer.
  std::optional<report::Access> access() const;

  report::Cause cause() const { return record_.cause; }

  /// Of those that are still live. Reads the guards, and mends any that is broken. Throws `driver::Failure`.
  std::vector<Range> buffers_at_risk(const Reader& reader);

 private:
  const diagnose::SuspectArguments suspects_;
  const driver::fault_record::Record record_;
  std::vector<diagnose::Stretch> stretches_;
};

}  // namespace unstick::recovery
