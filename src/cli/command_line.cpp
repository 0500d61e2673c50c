#include "cli/command_line.hpp"

#include <CLI/CLI.hpp>
#include <string_view>

#include "cli/failure.hpp"
#include "cli/run_arguments.hpp"

namespace unstick::cli {
namespace {

class RunFormatter : public CLI::Formatter {
  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return "\nUsage: unstick run [OPTIONS] [--] COMMAND [ARGUMENT...]\n";
  }
};

const CLI::App& add_run(CLI::App& app) {
  CLI::App& run = *app.add_subcommand("run", "Run a command, and recover from its CUDA faults and hangs");
  run.formatter(std::make_shared<RunFormatter>());
  run.footer(
      "The exit status is the command's own. If it never starts: 2 for a bad option,\n"
      "126 if it can't be executed, 127 if it is not found.");
  for (const options::Option& option : options::all_options()) {
    const std::string help = std::string(option.help) + " [" + option.variable + "]";
    CLI::Option* added = option.value_name == nullptr
                             ? run.add_flag(option.flag)
                             : run.add_option(option.flag)->type_name(option.value_name);
    added->description(help)->take_last();
  }
  return run;
}

Run to_run(const CLI::App& parsed, std::span<char* const> command) {
  if (command.empty()) throw Failure("no command to run; usage: unstick run [OPTIONS] -- COMMAND...");
  Run run{.given = {}, .command = {command.begin(), command.end()}};
  for (const options::Option& option : options::all_options()) {
    const auto& texts = parsed.get_option(option.flag)->results();
    if (!texts.empty()) run.given.push_back({&option, texts.back()});
  }
  return run;
}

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
  CLI::App app(
      "Lets an unmodified CUDA program carry on after a sticky error or a hung kernel,\n"
      "and says what went wrong.",
      "unstick");
  app.set_version_flag("--version", "unstick " UNSTICK_VERSION);
  app.require_subcommand(0, 1);
  ShowLimits show_limits;
  std::string trial_name;
  int trial_device = 0;
  const CLI::App& run = add_run(app);
  const CLI::App& limits = add_limits(app, show_limits);
  const CLI::App& doctor = add_doctor(app);
  const CLI::App& trial = add_trial(app, trial_name, trial_device);
  app.footer("For example: unstick run --deadline 2s -- ./app\nEach subcommand has its own --help.");

  std::vector<const char*> own(arguments.begin(), arguments.end());
  RunArguments split;
  if (arguments.size() >= 2 && std::string_view(arguments[1]) == "run") {
    split = split_run_arguments(arguments.subspan(2));
    own.resize(2);
    for (const std::string& word : split.options) own.push_back(word.c_str());
  }
  try {
    app.parse(static_cast<int>(own.size()), own.data());
  } catch (const CLI::CallForHelp&) {
    return Print{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Print{std::string(version.what()) + '\n'};
  } catch (const CLI::ExtrasError&) {
    throw unexpected_word(app);
  } catch (const CLI::ParseError& error) {
    throw Failure(error.what());
  }
  if (run.parsed()) return to_run(run, split.command);
  if (limits.parsed()) return show_limits;
  if (doctor.parsed()) return Doctor{};
  if (trial.parsed()) return to_trial(trial_name, trial_device);
  throw Failure("nothing to do; try 'unstick run -- COMMAND', or 'unstick --help'");
}

}  // namespace unstick::cli
