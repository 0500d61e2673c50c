#include <cstdio>
#include <exception>

#include "cli/command_line.hpp"
#include "cli/doctor.hpp"
#include "cli/failure.hpp"
#include "cli/limits.hpp"
#include "report/publish.hpp"

namespace unstick::cli {
namespace {

Status serve(const Print& print) {
  std::fputs(print.text.c_str(), stdout);
  return Status::ok;
}

Status serve(const Run& run) { execute(run); }

Status serve(const ShowLimits& show) {
  const Limits limits = query_limits();
  return serve(Print{show.as_json ? to_json(limits) : to_text(limits)});
}

Status serve(const Doctor& /*doctor*/) { return run_doctor() ? Status::ok : Status::failed; }

Status serve(const Replay& replay) { return serve_replay(replay); }

Status serve(const Trial& trial) {
  perform(trial);
  return Status::ok;
}

}  // namespace
}  // namespace unstick::cli

int main(int argc, char** argv) {
  using namespace unstick;
  try {
    const cli::Request request = cli::parse_command_line({argv, argv + argc});
    const cli::Status status = std::visit([](const auto& each) { return cli::serve(each); }, request);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw cli::Failure("can't write to standard output", cli::Status::failed);
    }
    return static_cast<int>(status);
  } catch (const cli::Failure& failure) {
    report::say(failure.what());
    return static_cast<int>(failure.status);
  } catch (const std::exception& error) {
    report::say(error.what());
    return static_cast<int>(cli::Status::refused);
  }
}
