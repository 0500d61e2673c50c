#include "cli/command_line.hpp"

#include <CLI/CLI.hpp>
#include <string_view>

#include "cli/failure.hpp"
#include "cli/run_arguments.hpp"

namespace unstick::cli {
namespace {

const CLI::App& add_limits(CLI::App& app, ShowLimits& into) {
  CLI::App& limits =
      *app.add_subcommand("limits", "Show each GPU's launch and memory limits, and its watchdog");
  limits.add_flag("--json", into.as_json, "Print one JSON object");
  limits.footer("The exit status is 1 if there is no driver or no GPU.");
  return limits;
}

const CLI::App& add_doctor(CLI::App& app) {
  CLI::App& doctor =
      *app.add_subcommand("doctor", "Try a fault, a hang and their recovery, and say what works");
  doctor.footer(
      "Each GPU is tried, in child processes; CUDA_VISIBLE_DEVICES chooses among them. A GPU that\n"
      "is shared by MPS is left alone. The exit status is 0 only if everything was tried and works.");
  return doctor;
}

const CLI::App& add_trial(CLI::App& app, std::string& name, int& device) {
  CLI::App& trial = *app.add_subcommand(trial_subcommand)->group("");
  trial.add_option("trial", name)->required();
  trial.add_option("device", device)->required();
  return trial;
}

Trial to_trial(const std::string& name, int device) {
  for (const Trial trial : {Trial{Trial::Kind::fault, device}, Trial{Trial::Kind::hang, device}}) {
    if (trial.name() == name) return trial;
  }
  throw Failure("unknown trial '" + name + "'; try 'unstick doctor'");
}

Failure unexpected_word(const CLI::App& app) {
  const std::string word = app.remaining(true).front();
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const char* what = word.starts_with('-') ? "unknown option"
                     : chosen.empty()      ? "unknown subcommand"
                                           : "unexpected argument";
  const std::string subcommand = chosen.empty() ? "" : chosen.front()->get_name() + ' ';
  return Failure(what + (" '" + word + "'; see 'unstick " + subcommand + "--help'"));
}

}  // namespace

Request parse_command_line(std::span<char* const> arguments) {
  // All that follows the options of `run` is another program's, even a word that names a subcommand.
  if (arguments.size() >= 2 && std::string_view(arguments[1]) == "run")
    return parse_run_arguments(arguments.subspan(2));

  CLI::App app(
      "Lets an unmodified CUDA program carry on after a sticky error or a hung kernel,\n"
      "and says what went wrong.",
      "unstick");
  app.set_version_flag("--version", "unstick " UNSTICK_VERSION);
  app.require_subcommand(0, 1);
  ShowLimits show_limits;
  std::string trial_name;
  int trial_device = 0;
  app.add_subcommand("run", run_summary);
  const CLI::App& limits = add_limits(app, show_limits);
  const CLI::App& doctor = add_doctor(app);
  const CLI::App& trial = add_trial(app, trial_name, trial_device);
  app.footer("For example: unstick run --deadline 2s -- ./app\nEach subcommand has its own --help.");

  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::CallForHelp&) {
    return Print{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Print{std::string(version.what()) + '\n'};
  } catch (const CLI::ExtrasError&) {
    throw unexpected_word(app);
  } catch (const CLI::ParseError& error) {
    throw Failure(error.what());
  }
  if (limits.parsed()) return show_limits;
  if (doctor.parsed()) return Doctor{};
  if (trial.parsed()) return to_trial(trial_name, trial_device);
  throw Failure("nothing to do; try 'unstick run -- COMMAND', or 'unstick --help'");
}

}  // namespace unstick::cli
