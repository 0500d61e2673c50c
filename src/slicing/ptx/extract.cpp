#include "slicing/ptx/extract.hpp"

#include <algorithm>
#include <unordered_set>

#include "slicing/ptx/hazards.hpp"
#include "slicing/ptx/module.hpp"
#include "slicing/ptx/rewriter.hpp"

namespace unstick::ptx {
namespace {

/// String literals, __PRETTY_FUNCTION__, the maths library's tables and the values of local arrays. Nothing
/// writes them, and their names are not unique in a linked program.
bool is_compiler_made(const Declarator& variable) {
  const auto begins = [&](std::string_view prefix) { return variable.name.starts_with(prefix); };
  return begins("$str") || (!variable.initialiser.empty() &&
                            (begins("__unnamed_") || begins("__cudart_") || begins("__const_$")));
}

void add_setting(const Item& item, Extract& extract) {
  Tokenizer tokens(item.text);
  const std::string_view directive = tokens.next();
  extract.text += directive;
  std::string_view separator = " ";
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (directive == ".address_size" && token != "64")
      throw Unsliceable("its addresses are not 64 bits wide");
    extract.is_debug |= token == "debug";
    if (token == "debug" || token == ",") continue;
    extract.text.append(separator).append(token);
    separator = ", ";
  }
}

/// Constants become visible definitions, whatever their linkage was.
void add_constants(const Item& item, const Declaration& declaration, Extract& extract) {
  for (const Declarator& each : declaration.declarators) {
    Tokenizer shape(each.shape);
    if (shape.accept("[") && shape.accept("]") && each.initialiser.empty()) {
      throw Unsliceable("it uses a constant array of unknown size from another file");
    }
    extract.constants.emplace_back(each.name);
  }
  Tokenizer tokens(item.text);
  const std::string_view linkage = stem(tokens.next());
  const bool has_linkage = is_one_of(linkage, {".extern", ".visible", ".weak", ".common"});
  extract.text += has_linkage ? ".visible" : ".visible ";
  extract.text += item.text.substr(has_linkage ? linkage.size() : 0);
}

void add_variables(const Item& item, Extract& extract) {
  const Declaration declaration = read_declaration(item.text);
  if (has_directive(declaration.specifiers, {".const"})) return add_constants(item, declaration, extract);
  extract.text += item.text;
  if (!item.is_global) return;
  for (const Declarator& each : declaration.declarators) {
    if (!is_compiler_made(each)) extract.globals.emplace_back(each.name);
  }
}

void add_routine(const Item& item, Extract& extract) {
  Rewriter text(item.text);
  Tokenizer body(item.body);
  while (const auto statement = next_statement(body)) {
    if (statement->kind == Statement::Kind::debug) text.remove(statement->text);
  }
  extract.text += std::move(text).finish();
}

}  // namespace

std::optional<Extract> extract_kernel(std::string_view module, std::string_view kernel) {
  const Module source(module);
  const Item* entry = source.find_kernel(kernel);
  if (entry == nullptr) return std::nullopt;
  const std::vector<const Item*> reached = source.reachable_from(*entry);
  refuse_hazards(source, reached);

  const std::unordered_set kept(reached.begin(), reached.end());
  Extract extract;
  for (const Item& item : source.items()) {
    if (item.kind == Item::Kind::setting) {
      add_setting(item, extract);
    } else if (item.kind == Item::Kind::variables && kept.contains(&item)) {
      add_variables(item, extract);
    } else if (&item == entry ||
               (item.kind == Item::Kind::function && kept.contains(source.find(item.name)))) {
      add_routine(item, extract);  // Prototypes too, for the calls that come before a definition.
    } else if (item.kind == Item::Kind::other && !item.text.starts_with(".alias")) {
      extract.text += item.text;
    } else {
      continue;
    }
    extract.text += '\n';
  }
  if (!extract.constants.empty()) refuse_stored_constants(extract.text, extract.constants);
  return extract;
}

}  // namespace unstick::ptx
