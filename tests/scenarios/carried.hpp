#pragma once

#include <optional>

#include "harness.hpp"

/// One test for each kind of state that is carried. A disturbed run must equal an undisturbed one.
namespace scenario {

struct Disturbance {
  std::string name;
};

class Carried : public testing::TestWithParam<Disturbance> {
 protected:
  Carried();

  /// The state made before this must be there after it. `gpu`'s context must be current.
  void disturb();

  Gpu* gpu;

 private:
  std::optional<Gpu> started_;
};

class CarriedOnSim : public Carried {};

/// A GPU runs only its undisturbed case.
class MostlySimCarried : public Carried {};

}  // namespace scenario
