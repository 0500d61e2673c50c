#include "cli/run_arguments.hpp"

#include <string_view>

#include "cli/failure.hpp"
#include "options/settings.hpp"

namespace unstick::cli {
namespace {

using Remaining = std::span<char* const>;

std::string take(Remaining& words) {
  std::string first = words.front();
  words = words.subspan(1);
  return first;
}

bool is_separator(Remaining words, size_t at) {
  return at < words.size() && std::string_view(words[at]) == "--";
}

const options::Option* option_with_value(std::string_view flag) {
  for (const options::Option& option : options::all_options()) {
    if (option.flag == flag && option.value_name != nullptr) return &option;
  }
  return nullptr;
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
  const std::string_view kind = option.value_name;
  if ((kind != "DURATION" && kind != "SIZE") || words.empty() || words[0][0] == '-') return false;
  const bool fits = accepts(option, value + ' ' + words[0]);
  // A value that is good by itself may be followed by a program called `g`. A bad one is refused either
  // way, and the message should show all that was typed for it.
  return accepts(option, value) ? fits && is_separator(words, 1) : fits || is_separator(words, 1);
}

}  // namespace

RunArguments split_run_arguments(std::span<char* const> words) {
  std::vector<std::string> own;
  while (!words.empty() && words[0][0] == '-' && !is_separator(words, 0)) {
    const std::string word = take(words);
    const size_t equals = word.find('=');
    const options::Option* option = option_with_value(word.substr(0, equals));
    if (option == nullptr) {
      own.push_back(word);
      continue;
    }
    const bool is_attached = equals != std::string::npos;
    const bool has_value = is_attached ? equals + 1 < word.size()
                                       : !words.empty() && !std::string_view(words[0]).starts_with("--");
    if (!has_value) throw Failure(std::string(option->flag) + " needs a value: " + option->value_name);
    std::string value = is_attached ? word.substr(equals + 1) : take(words);
    if (continues(*option, value, words)) value += ' ' + take(words);
    own.insert(own.end(), {option->flag, value});
  }
  return {own, words.subspan(is_separator(words, 0) ? 1 : 0)};
}

}  // namespace unstick::cli
