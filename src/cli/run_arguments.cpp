#include "cli/run_arguments.hpp"

#include <CLI/CLI.hpp>
#include <string_view>

#include "cli/failure.hpp"
#include "options/settings.hpp"

namespace unstick::cli {
namespace {

using Remaining = std::span<char* const>;

class RunFormatter : public CLI::Formatter {
  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return "\nUsage: unstick run [OPTIONS] [--] COMMAND [ARGUMENT...]\n";
  }
};

void add_options(CLI::App& app) {
  app.prefix_command()->formatter(std::make_shared<RunFormatter>());
  app.footer(
      "The exit status is the command's own. If it never starts: 2 for a bad option,\n"
      "126 if it can't be executed, 127 if it is not found.");
  for (const options::Option& option : options::all_options()) {
    const std::string help = std::string(option.help) + " [" + option.variable + "]";
    CLI::Option* added = option.value_name == nullptr
                             ? app.add_flag(option.flag)
                             : app.add_option(option.flag)->type_name(option.value_name);
    added->description(help)->take_last();
  }
}

bool is_separator(Remaining words, size_t at) {
  return at < words.size() && std::string_view(words[at]) == "--";
}

Failure lacks_value(const options::Option& option) {
  return Failure(std::string(option.flag) + " needs a value: " + option.value_name);
}

bool accepts(const options::Option& option, std::string_view text) {
  try {
    options::Settings ignored;
    option.parse(text, ignored);
    return true;
  } catch (const options::BadValue&) {
    return false;
  }
}

/// Whether the next word is the rest of `value`, as in `--deadline 500 ms`, and not the command.
bool continues(const options::Option& option, const std::string& value, Remaining words) {
  const std::string_view kind = option.value_name != nullptr ? option.value_name : "";
  if ((kind != "DURATION" && kind != "SIZE") || words.empty() || words[0][0] == '-') return false;
  const bool fits = accepts(option, value + ' ' + words[0]);
  // A value that is good by itself may be followed by a program called `g`. A bad one is refused either
  // way, and the message should show all that was typed for it.
  return accepts(option, value) ? fits && is_separator(words, 1) : fits || is_separator(words, 1);
}

/// Has CLI11 read options up to the first word that is none, and returns the words from there on.
Remaining read_options(CLI::App& app, Remaining words, std::vector<Run::Given>& given) {
  app.clear();
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::ArgumentMismatch& error) {
    for (const options::Option& option : options::all_options()) {
      if (std::string_view(words.back()).starts_with(option.flag)) throw lacks_value(option);
    }
    throw Failure(error.what());
  }
  const std::vector<std::string> left = app.remaining();
  if (!left.empty() && left.front().starts_with('-') && left.front() != "--")
    throw Failure("unknown option '" + left.front() + "'; see 'unstick run --help'");

  const Remaining read = words.first(words.size() - left.size());
  for (const options::Option& option : options::all_options()) {
    const CLI::Option* parsed = app.get_option(option.flag);
    if (parsed->empty()) continue;
    // For a value that is missing, CLI11 takes the next word, whatever that is.
    const auto is_option = [](const std::string& text) { return text.starts_with("--"); };
    if (option.value_name != nullptr &&
        (std::any_of(parsed->results().begin(), parsed->results().end(), is_option) ||
         std::find(read.begin(), read.end(), std::string(option.flag) + '=') != read.end())) {
      throw lacks_value(option);
    }
    std::erase_if(given, [&](const Run::Given& each) { return each.option == &option; });
    const bool is_last = parsed == app.parse_order().back();
    given.insert(is_last ? given.end() : given.begin(), {&option, parsed->results().back()});
  }
  return words.last(left.size());
}

}  // namespace

Request parse_run_arguments(std::span<char* const> words) {
  CLI::App app(run_summary, "unstick run");
  add_options(app);
  Run run;
  try {
    words = read_options(app, words, run.given);
    while (!run.given.empty() && continues(*run.given.back().option, run.given.back().text, words)) {
      run.given.back().text += std::string(" ") + words.front();
      words = read_options(app, words.subspan(1), run.given);
    }
  } catch (const CLI::CallForHelp&) {
    return Print{app.help()};
  } catch (const CLI::ParseError& error) {
    throw Failure(error.what());
  }
  run.command.assign(words.begin() + (is_separator(words, 0) ? 1 : 0), words.end());
  if (run.command.empty()) {
    const std::string usage = "; usage: unstick run [OPTIONS] -- COMMAND...";
    const Run::Given* last = run.given.empty() ? nullptr : &run.given.back();
    if (last != nullptr && !accepts(*last->option, last->text))
      throw Failure("no command to run, since '" + last->text + "' is taken as the value of " +
                    last->option->flag + usage);
    throw Failure("no command to run" + usage);
  }
  return run;
}

}  // namespace unstick::cli
