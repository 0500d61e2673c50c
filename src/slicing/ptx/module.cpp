#include "slicing/ptx/module.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "slicing/ptx/unsliceable.hpp"
#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

[[noreturn]] void refuse_ambiguous(std::string_view name) {
  throw Unsliceable(fmt::format("its PTX uses the name {} for two things", name));
}

std::string_view without_digits(std::string_view name) {
  return name.substr(0, name.find_last_not_of("0123456789") + 1);
}

/// The names that a routine has declared in the blocks that are open.
class Locals {
 public:
  void open() { blocks_.push_back(declared_.size()); }

  void close() {
    if (blocks_.empty()) throw Malformed("the braces in its PTX don't match");
    for (; declared_.size() > blocks_.back(); declared_.pop_back()) declared_.back()->pop_back();
    blocks_.pop_back();
  }

  void declare(std::string_view name, std::string_view shape = {}) {
    Tokenizer tokens(shape);
    if (!tokens.accept("<")) return push(names_[name], 1);
    // `r<8>` declares r0 to r7.
    const auto count = integer_in(tokens.next());
    const bool is_plain = count && tokens.accept(">") && without_digits(name) == name;
    push(ranges_[without_digits(name)], is_plain ? *count : unclear);
  }

  bool hides(std::string_view name) const {
    if (top(names_, name) != 0) return true;
    const std::string_view digits = name.substr(without_digits(name).size());
    const uint64_t count = digits.empty() ? 0 : top(ranges_, without_digits(name));
    if (count == 0) return false;
    if (count == unclear || (digits.size() > 1 && digits.front() == '0')) refuse_ambiguous(name);
    return integer_in(digits).value_or(unclear) < count;
  }

 private:
  using Stack = std::vector<uint64_t>;  // Each element is the largest count so far.
  using Stacks = std::unordered_map<std::string_view, Stack>;
  static constexpr uint64_t unclear = UINT64_MAX;

  static uint64_t top(const Stacks& stacks, std::string_view name) {
    const auto found = stacks.find(name);
    return found == stacks.end() || found->second.empty() ? 0 : found->second.back();
  }

  void push(Stack& stack, uint64_t count) {
    if (declared_.size() == most_names) throw Malformed("its PTX declares too many names");
    stack.push_back(stack.empty() ? count : std::max(count, stack.back()));
    declared_.push_back(&stack);
  }

  Stacks names_;
  Stacks ranges_;
  std::vector<Stack*> declared_;
  std::vector<size_t> blocks_;
};

template <class Action>
void for_each_identifier(std::string_view text, Action action) {
  Tokenizer tokens(text);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (is_identifier(token) && !(token == "generic" && tokens.peek() == "(")) action(token);
  }
}

}  // namespace

Module::Module(std::string_view text) : text_(text.substr(0, text.substr(0, largest_text + 1).find('\0'))) {
  if (text_.size() > largest_text) throw Malformed("its PTX is larger than 256 MiB");
  items_ = outline(text_);
  for (const Item& item : items_) {
    if (item.is_routine()) define(item.name, item, item.has_body);
    if (item.kind != Item::Kind::variables) continue;
    const Declaration declaration = read_declaration(item.text);
    const bool is_definition = !has_directive(declaration.specifiers, {".extern"});
    for (const Declarator& each : declaration.declarators) {
      // A range of variables has names that can't be listed.
      const bool is_range = Tokenizer(each.shape).accept("<");
      if (is_range) throw Unsliceable("its module declares a numbered range of variables");
      define(each.name, item, is_definition);
    }
  }
}

void Module::define(std::string_view name, const Item& item, bool is_definition) {
  if (symbols_.size() == most_names) throw Malformed("its PTX declares too many names");
  const auto [place, is_new] = symbols_.try_emplace(name, Symbol{&item, is_definition});
  if (is_new) return;
  Symbol& known = place->second;
  if (known.item->kind != item.kind || (known.is_defined && is_definition)) {
    throw Malformed("its PTX defines a name twice");
  }
  if (is_definition) known = {&item, true};
}

const Item* Module::find(std::string_view name) const {
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? nullptr : found->second.item;
}

const Item* Module::find_kernel(std::string_view name) const {
  const Item* item = find(name);
  return item != nullptr && item->kind == Item::Kind::kernel && item->has_body ? item : nullptr;
}

const Item& Module::kernel(std::string_view name) const {
  const Item* item = find_kernel(name);
  if (item == nullptr) throw Malformed("its PTX lacks the kernel");
  return *item;
}

void Module::visit(const Item& item, Visitor visitor) const {
  using Kind = Statement::Kind;
  Locals locals;
  std::vector<std::string_view> uses;
  // A label is visible before it is defined, so it can't be followed as other local names are.
  std::unordered_set<std::string_view> labels;
  std::unordered_set<std::string_view> used;
  const auto add_use = [&](std::string_view token) {
    if (!symbols_.contains(stem(token)) || locals.hides(stem(token))) return;
    uses.push_back(token);
    used.insert(stem(token));
  };
  for (const std::string_view list : {item.results, item.parameters}) {
    for_each_identifier(list, [&](std::string_view name) { locals.declare(name); });
  }

  Tokenizer body(item.kind == Item::Kind::variables ? item.text : item.body);
  while (const auto statement = next_statement(body)) {
    uses.clear();
    if (statement->kind == Kind::open) locals.open();
    if (statement->kind == Kind::close) locals.close();
    if (statement->kind == Kind::label && symbols_.contains(statement->word)) labels.insert(statement->word);
    if (statement->kind == Kind::declaration) {
      for (const Declarator& each : read_declaration(statement->text).declarators) {
        if (item.is_routine()) locals.declare(each.name, each.shape);
        for_each_identifier(each.initialiser, add_use);
      }
    } else if (statement->kind == Kind::instruction && stem(statement->word) != "bra") {
      for_each_identifier(statement->operands, add_use);
    }
    visitor(*statement, uses);
  }
  for (const std::string_view label : labels) {
    if (used.contains(label)) refuse_ambiguous(label);
  }
}

std::vector<const Item*> Module::reachable_from(const Item& start) const {
  std::vector reached{&start};
  std::unordered_set seen{&start};
  for (size_t i = 0; i < reached.size(); ++i) {
    visit(*reached[i], [&](const Statement&, Uses uses) {
      for (const std::string_view use : uses) {
        const Item* item = find(stem(use));
        if (seen.insert(item).second) reached.push_back(item);
      }
    });
  }
  return reached;
}

}  // namespace unstick::ptx
