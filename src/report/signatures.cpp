#include "report/signatures.hpp"

namespace unstick::report {
namespace {

constexpr std::string_view opening = "(<[{";
constexpr std::string_view closing = ")>]}";

/// `text` with all that is within brackets replaced by NULs. Empty if the brackets don't pair.
std::string outermost(std::string_view text) {
  std::string found(text);
  std::string awaited;
  for (char& each : found) {
    const size_t opens = opening.find(each);
    const bool closes = closing.find(each) != std::string_view::npos;
    if (closes && !awaited.ends_with(each)) return "";
    if (closes) awaited.pop_back();
    if (!awaited.empty()) each = '\0';
    if (opens != std::string_view::npos) awaited += closing[opens];
  }
  return awaited.empty() ? found : "";
}

}  // namespace

std::vector<std::string> parameter_types(std::string_view name) {
  const std::string outline = outermost(name);
  if (!outline.ends_with(')')) return {};
  std::string_view list = name.substr(outline.rfind('(') + 1);
  list.remove_suffix(1);
  const std::string commas = outermost(list) + ", ";
  std::vector<std::string> types;
  for (size_t start = 0, end = 0; start < list.size(); start = end + 2) {
    end = commas.find(", ", start);
    types.emplace_back(list.substr(start, end - start));
  }
  return types;
}

std::string short_name(std::string_view name) {
  std::string outline = outermost(name);
  if (!outline.ends_with(')') && !outline.ends_with(") const")) return std::string(name);
  outline.resize(outline.rfind('('));
  std::string found;
  // A template's name begins with its return type.
  for (const char each : std::string_view(outline).substr(outline.rfind(' ') + 1)) {
    if (each != '\0' && each != '<' && each != '>') found += each;
  }
  constexpr std::string_view anonymous = "()::";
  for (size_t at = 0; (at = found.find(anonymous, at)) != std::string::npos; ++at) {
    if (at == 0 || found[at - 1] == ':') found.erase(at--, anonymous.size());
  }
  return found;
}

}  // namespace unstick::report
