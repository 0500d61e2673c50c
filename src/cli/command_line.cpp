#include "cli/command_line.hpp"

#include <CLI/CLI.hpp>
#include <string_view>

#include "cli/failure.hpp"

namespace unstick::cli {
namespace {

class RunFormatter : public CLI::Formatter {
  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return "\nUsage: unstick run [OPTIONS] [--] COMMAND [ARGUMENT...]\n";
  }
};

const options::Option* option_with_value(std::string_view flag) {
  for (const options::Option& option : options::all_options()) {
    if (option.flag == flag && option.value_name != nullptr) return &option;
  }
  return nullptr;
}

/// How many of the arguments are unstick's own. CLI11 never sees the rest: it would read meaning into
/// some of them, such as `[a,b]` and a second `--`.
size_t count_own(std::span<char* const> arguments) {
  if (arguments.size() < 2 || std::string_view(arguments[1]) != "run") return arguments.size();
  size_t own = 2;
  for (; own < arguments.size(); ++own) {
    const std::string_view word = arguments[own];
    if (!word.starts_with('-') || word == "--") break;
    const size_t equals = word.find('=');
    const options::Option* option = option_with_value(word.substr(0, equals));
    if (option == nullptr) continue;
    const bool has_value =
        equals != std::string_view::npos
            ? equals + 1 < word.size()
            : ++own < arguments.size() && !std::string_view(arguments[own]).starts_with("--");
    if (!has_value) throw Failure(std::string(option->flag) + " needs a value: " + option->value_name);
  }
  return own;
}

const CLI::App& add_run(CLI::App& app) {
  CLI::App& run = *app.add_subcommand("run", "Run a command, and recover from its sticky CUDA errors");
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
  if (!command.empty() && std::string_view(command.front()) == "--") command = command.subspan(1);
  if (command.empty()) throw Failure("no command to run; usage: unstick run [OPTIONS] -- COMMAND...");
  Run run{.given = {}, .command = {command.begin(), command.end()}};
  for (const options::Option& option : options::all_options()) {
    const auto& texts = parsed.get_option(option.flag)->results();
    if (!texts.empty()) run.given.push_back({&option, texts.back()});
  }
  return run;
}

}  // namespace

Request parse_command_line(std::span<char* const> arguments) {
  CLI::App app("Lets an unmodified CUDA program carry on after a sticky error.", "unstick");
  app.set_version_flag("--version", "unstick " UNSTICK_VERSION);
  const CLI::App& run = add_run(app);

  const size_t own = count_own(arguments);
  try {
    app.parse(static_cast<int>(own), arguments.data());
  } catch (const CLI::CallForHelp&) {
    return Print{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Print{std::string(version.what()) + '\n'};
  } catch (const CLI::ExtrasError&) {
    const std::string word = app.remaining(true).front();
    throw Failure((word.starts_with('-') ? "unknown option '" : "unknown subcommand '") + word +
                  (run.parsed() ? "'; see 'unstick run --help'" : "'; see 'unstick --help'"));
  } catch (const CLI::ParseError& error) {
    throw Failure(error.what());
  }
  if (run.parsed()) return to_run(run, arguments.subspan(own));
  throw Failure("nothing to do; try 'unstick run -- COMMAND', or 'unstick --help'");
}

}  // namespace unstick::cli
