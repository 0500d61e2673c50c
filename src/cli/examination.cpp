#include "cli/examination.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cli/child.hpp"
#include "cli/preload.hpp"

namespace unstick::cli {
namespace {

/// A trial takes a second or two, but starting the driver of many idle GPUs can take far longer.
constexpr std::chrono::seconds trial_patience{60};

void set_environment(const Trial& trial, const ScratchFile& report) {
  preload_shim();
  setenv("UNSTICK_REPORT", report.path().c_str(), 1);
  const bool is_hang = trial.kind == Trial::Kind::hang;
  setenv("UNSTICK_DEADLINE", is_hang ? fmt::format("{}ms", trial_deadline.count()).c_str() : "", 1);
}

std::string kind_of_event(const Trial& trial) {
  return trial.kind == Trial::Kind::fault ? "fault" : "deadline";
}

std::vector<std::string> events_of(const Trial& trial, const ScratchFile& report) {
  std::vector<std::string> lines = report.lines();
  std::erase_if(lines, [&](const std::string& line) {
    auto event = nlohmann::ordered_json::parse(line, nullptr, false);
    return !event.is_object() || event["event"] != kind_of_event(trial);
  });
  return lines;
}

std::vector<Finding> judge_report(const Trial& trial, const std::vector<std::string>& events) {
  if (events.empty()) return {{false, "no " + kind_of_event(trial) + " was reported"}};
  auto event = nlohmann::ordered_json::parse(events.front());
  const std::string guilty = trial.guilty_kernel();
  const bool is_named = event["kernel"] == guilty;
  const bool recovered = event.value("recovered", false);
  std::vector<Finding> findings{
      {is_named, (is_named ? "the report names the kernel, " : "the report doesn't name ") + guilty},
      {recovered, recovered ? fmt::format("recovery took {:.0f} ms", event.value("recovery_ms", 0.0))
                            : "not recovered: " + event.value("reason", "")}};
  if (trial.kind == Trial::Kind::fault) {
    findings.push_back(
        {true, event.contains("access")
                   ? "the kernel driver gives the fault's address"
                   : "the kernel driver gives no address, so most illegal accesses will be declined"});
  }
  return findings;
}

}  // namespace

Examination examine(const Trial& trial) {
  const ScratchFile report;
  set_environment(trial, report);
  ChildOutcome child =
      run_self({trial_subcommand, trial.name(), std::to_string(trial.device)}, trial_patience);

  std::vector<Finding> findings;
  for (const std::string& line : child.output) {
    if (const std::optional<Finding> finding = read_finding(line)) findings.push_back(*finding);
  }
  if (!child.failure.empty()) findings.push_back({false, "the trial's process " + child.failure});
  if (findings.empty()) findings.push_back({false, "the trial's process ended without a result"});

  // A trial that failed before its bad launch has nothing to report, and has said why.
  const std::vector<std::string> events = events_of(trial, report);
  if (findings.front().works || !events.empty()) {
    for (const Finding& finding : judge_report(trial, events)) findings.push_back(finding);
  }
  return {std::move(findings), std::move(child.errors)};
}

}  // namespace unstick::cli
