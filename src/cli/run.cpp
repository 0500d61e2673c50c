#include "cli/run.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "capture/writer.hpp"
#include "cli/failure.hpp"
#include "cli/preload.hpp"
#include "report/publish.hpp"

namespace unstick::cli {
namespace {

/// The shim reads only variables. They are checked here, so that a mistake shows before the command
/// starts and not at its first CUDA call.
void export_settings(const std::vector<Run::Given>& given) {
  options::Settings settings;
  for (const Run::Given& each : given) {
    options::apply(*each.option, each.option->flag, each.text, settings);
    setenv(each.option->variable, each.text.c_str(), 1);
  }
  settings = options::from_environment();
  if (!settings.capture.empty()) {
    capture::check_writable(options::report_path(settings.capture, getpid()));
    setenv("UNSTICK_CAPTURE", settings.capture.c_str(), 1);
  }
  if (settings.report.empty()) return;
  report::check_writable(settings.report);
  // Now absolute, so that a child in another directory appends to the same file.
  setenv("UNSTICK_REPORT", settings.report.c_str(), 1);
}

Failure cannot_run(const std::string& name, int error) {
  const std::string start = "can't run '" + name + "': ";
  if (error != ENOENT) return Failure(start + std::generic_category().message(error), Status::not_executable);
  if (name.find('/') != std::string::npos && access(name.c_str(), F_OK) == 0) {
    return Failure(start + "its interpreter is missing", Status::not_executable);
  }
  return Failure(start + "command not found", Status::not_found);
}

}  // namespace

void execute(const Run& run) {
  export_settings(run.given);
  preload_shim();
  std::vector<char*> arguments = run.command;
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  const int error = errno;
  throw cannot_run(arguments.front(), error);
}

}  // namespace unstick::cli
