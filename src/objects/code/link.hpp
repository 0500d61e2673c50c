#pragma once

#include <string>

#include "objects/core/object.hpp"

namespace unstick::objects {

/// A run of the JIT linker. Only a finished run is carried, and only its result matters.
class Link final : public Object<CUlinkState> {
 public:
  explicit Link(CUlinkState driver_side) : Object(driver_side) {}

  std::string cubin;  ///< The program is given this copy, which outlasts the instance.

 private:
  CUlinkState rebuild() override {
    CUlinkState made = nullptr;
    DRIVER(cuLinkCreate_v2).or_throw(0, nullptr, nullptr, &made);
    return made;
  }
};

}  // namespace unstick::objects
