#include "cli/doctor.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

#include "cli/devices.hpp"
#include "cli/driver.hpp"
#include "cli/examination.hpp"
#include "options/settings.hpp"
#include "report/render.hpp"

namespace unstick::cli {
namespace {

/// Flushed, since the next line may be a minute away.
void show(std::string_view line) {
  std::puts(report::printable(line).c_str());
  std::fflush(stdout);
}

void show_row(std::string_view verdict, std::string_view subject, std::string_view text) {
  show(fmt::format("  {:<8} {:<6} {}", verdict, subject, text));
}

bool passes(const Trial& trial) {
  const Examination examination = examine(trial);
  bool all_work = true;
  for (const Finding& finding : examination.findings) {
    show_row(finding.works ? "ok" : "FAILED", trial.name(), finding.text);
    all_work &= finding.works;
  }
  if (all_work) return true;
  for (const std::string& line : examination.errors) show_row("", "", "| " + line);
  return false;
}

void warn_of_mps(bool is_certain) {
  show_row("WARNING", "MPS",
           is_certain ? "this GPU is shared by MPS, where one client's fault reaches the others"
                      : "this driver can't say if MPS is on, where one client's fault reaches the others");
  show_row("skipped", "fault", "it could end other programs' work");
  show_row("skipped", "hang", "deadlines are refused under MPS, since ending a kernel takes a fault");
}

}  // namespace

bool run_doctor() {
  // Before the driver is loaded, since this process may itself be under the shim.
  for (const options::Option& option : options::all_options()) unsetenv(option.variable);

  const int count = driver::start();
  show(to_text(driver::version()));
  bool failed = false;
  bool skipped = false;
  for (int device = 0; device < count; ++device) {
    show("");
    show(to_text(identify(device)));
    if (const std::optional<bool> mps = uses_mps(device); mps.value_or(true)) {
      warn_of_mps(mps.has_value());
      skipped = true;
      continue;
    }
    for (const Trial::Kind kind : {Trial::Kind::fault, Trial::Kind::hang}) failed |= !passes({kind, device});
  }
  show("");
  show(failed ? "Not everything works." : skipped ? "Not everything was tried." : "Everything works.");
  return !failed && !skipped;
}

}  // namespace unstick::cli
