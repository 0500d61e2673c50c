#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

/// The part of `unstick doctor` that runs in a child process: a small CUDA program with one bad launch.
namespace unstick::cli {

/// The hidden subcommand. Its arguments are a trial's name and a device's ordinal.
constexpr const char* trial_subcommand = "doctor-trial";

constexpr std::chrono::milliseconds trial_deadline{500};

struct Trial {
  enum class Kind { fault, hang };

  Kind kind;
  int device;

  const char* name() const { return kind == Kind::fault ? "fault" : "hang"; }
  const char* guilty_kernel() const { return kind == Kind::fault ? "doctor_store" : "doctor_spin"; }
};

struct Finding {
  bool works;
  std::string text;
};

/// Prints a line for each finding at once, so that a crash loses none.
void perform(const Trial& trial);

/// Nothing for a line that `perform` didn't print.
std::optional<Finding> read_finding(std::string_view line);

}  // namespace unstick::cli
