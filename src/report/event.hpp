#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace unstick::report {

/// Unfinished launches of one kernel in one shape.
struct Suspect {
  std::string kernel;  ///< Demangled.
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  uint64_t count = 1;
};

struct Event {
  enum class Kind { fault, drill };

  Kind kind = Kind::fault;
  std::chrono::system_clock::time_point time = std::chrono::system_clock::now();
  int pid = 0;
  int device = 0;

  std::string error;        ///< The CUDA name.
  std::string description;  ///< The same in words.
  std::optional<std::string> kernel;
  std::vector<Suspect> suspects;
  bool suspects_complete = true;

  bool recovered = false;
  double recovery_ms = 0;
  uint64_t buffers_kept = 0;
  uint64_t bytes_kept = 0;
  std::vector<std::string> reset;  ///< What `--allow-reset` gave up.
  std::string reason;              ///< Why it was not recovered.
  std::string advice;
};

}  // namespace unstick::report
