#include "slicing/ptx/bind_globals.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "slicing/ptx/module.hpp"
#include "slicing/ptx/rewriter.hpp"

namespace unstick::ptx {
namespace {

using Addresses = std::map<std::string, uint64_t, std::less<>>;

constexpr std::string_view scratch = "%unstick$";

/// Text such as `name+8`, and the address that it stands for.
struct Bound {
  std::string_view text;
  uint64_t address;
};

[[noreturn]] void refuse_form(std::string_view name) {
  throw Unsliceable(fmt::format("it uses the variable {} in a way that can't be redirected", name));
}

/// `tokens` stands just after the name. nvcc writes a negative offset as `name+-8`.
Bound read_operand(std::string_view name, uint64_t address, Tokenizer& tokens) {
  const bool has_plus = tokens.accept("+");
  const bool has_minus = tokens.accept("-");
  if (has_plus || has_minus) {
    const auto offset = integer_in(tokens.next());
    if (!offset) refuse_form(name);
    address += has_minus ? -*offset : *offset;
  }
  if (!is_one_of(tokens.peek(), {",", "]", ";"})) refuse_form(name);
  return {tokens.since(name), address};
}

std::vector<Bound> find_bound(const Statement& statement, Module::Uses uses, const Addresses& addresses) {
  std::vector<Bound> found;
  std::string_view last;
  std::string_view before_last;
  Tokenizer tokens(statement.operands);
  for (const std::string_view use : uses) {
    const auto variable = addresses.find(stem(use));
    if (variable == addresses.end()) continue;
    for (std::string_view token = tokens.required(); token.data() != use.data(); token = tokens.required()) {
      before_last = std::exchange(last, token);
    }
    if (use != stem(use)) refuse_form(use);
    if (statement.kind == Statement::Kind::instruction) {
      if (last != "," && last != "[") refuse_form(use);
      found.push_back(read_operand(use, variable->second, tokens));
    } else if (tokens.peek() == "[") {
      refuse_form(use);
    } else {
      // A global address is a generic one too.
      const bool is_generic = before_last == "generic" && last == "(";
      if (is_generic && !tokens.accept(")")) refuse_form(use);
      found.push_back({tokens.since(is_generic ? before_last : use), variable->second});
    }
    before_last = std::exchange(last, use);
  }
  return found;
}

void bind_statement(const Statement& statement, const std::vector<Bound>& found, Rewriter& result) {
  if (statement.kind != Statement::Kind::instruction) {
    for (const Bound& each : found) result.replace(each.text, fmt::format("{:#x}", each.address));
    return;
  }
  result.insert_before(statement.text, "{ ");
  for (size_t i = 0; i < found.size(); ++i) {
    result.insert_before(statement.text, fmt::format(".reg .b64 {0}{1}; mov.b64 {0}{1}, {2:#x}; ", scratch, i,
                                                     found[i].address));
  }
  for (size_t i = 0; i < found.size(); ++i) result.replace(found[i].text, fmt::format("{}{}", scratch, i));
  result.insert_after(statement.text, " }");
}

/// A declaration that also has other variables stays whole; nothing uses the bound ones any more.
bool is_all_bound(const Item& item, const Addresses& addresses) {
  if (item.kind != Item::Kind::variables) return false;
  const Declaration declaration = read_declaration(item.text);
  const size_t bound = std::count_if(declaration.declarators.begin(), declaration.declarators.end(),
                                     [&](const Declarator& each) { return addresses.contains(each.name); });
  if (bound != 0 && !item.is_global) {
    throw Malformed("a variable to be shared is not in global memory");
  }
  return bound == declaration.declarators.size();
}

}  // namespace

std::string bind_globals(std::string_view text, const Addresses& addresses) {
  const Module module(text);
  if (module.text().find(scratch) != std::string_view::npos) {
    throw Unsliceable("its PTX uses a name that unstick needs");
  }
  Rewriter result(module.text());
  for (const Item& item : module.items()) {
    if (item.is_routine() && addresses.contains(item.name))
      throw Malformed("a variable to be shared is a function");
    if (is_all_bound(item, addresses)) {
      result.remove(item.text);
      continue;
    }
    module.visit(item, [&](const Statement& statement, Module::Uses uses) {
      const std::vector<Bound> found = find_bound(statement, uses, addresses);
      if (!found.empty()) bind_statement(statement, found, result);
    });
  }
  return std::move(result).finish();
}

}  // namespace unstick::ptx
