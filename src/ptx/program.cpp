#include "ptx/program.hpp"

#include "ptx/outline.hpp"

namespace unstick::ptx {
namespace {

/// The bytes in one element, from specifiers such as `.global .v2 .u32`.
size_t element_size(std::string_view specifiers) {
  size_t size = 1;
  Tokenizer tokens(specifiers);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token.size() <= 2) continue;
    const size_t number = integer_in(token.substr(2)).value_or(0);
    if (number >= 8 && is_one_of(token.substr(0, 2), {".b", ".s", ".u", ".f"})) size *= number / 8;
    if (token == ".f16x2") size *= 4;
    if (token == ".v2" || token == ".v4") size *= number;
  }
  return size;
}

Variable read_variable(Variable variable, const Declarator& declarator) {
  variable.name = declarator.name;
  variable.initialised = !declarator.initialiser.empty();
  size_t initialisers = 1;
  int depth = 0;
  Tokenizer values(declarator.initialiser);
  for (std::string_view token = values.next(); !token.empty(); token = values.next()) {
    depth += static_cast<int>(token == "{") - static_cast<int>(token == "}");
    if (token == "," && depth == 1) ++initialisers;
    variable.holds_addresses |= is_identifier(token);
  }
  Tokenizer shape(declarator.shape);
  for (std::string_view token = shape.next(); !token.empty(); token = shape.next()) {
    // `a[] = {1, 2}` takes its size from its values.
    if (token == "[")
      variable.size *= shape.accept("]") ? initialisers : integer_in(shape.next()).value_or(0);
  }
  return variable;
}

void read_variables(std::string_view text, bool is_module_scope, std::vector<Variable>& variables) {
  const auto [specifiers, declarators] = read_declaration(text);
  const bool is_constant = is_module_scope && has_directive(specifiers, {".const"});
  if (has_directive(specifiers, {".extern"}) || !(is_constant || has_directive(specifiers, {".global"})))
    return;
  const Variable common{.name = {},
                        .size = element_size(specifiers),
                        .constant = is_constant,
                        .managed = has_directive(specifiers, {".managed"})};
  for (const Declarator& each : declarators) variables.push_back(read_variable(common, each));
}

std::vector<Operand> read_operands(std::string_view text) {
  std::vector<Operand> operands(1);
  int depth = 0;
  Tokenizer tokens(text);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    Operand& operand = operands.back();
    if (token == "[" || token == "(" || token == "{") {
      operand.is_address |= token == "[";
      operand.is_list |= token == "(";
      ++depth;
    } else if (token == "]" || token == ")" || token == "}") {
      --depth;
    } else if (token == "," && depth == 0) {
      operands.emplace_back();
    } else if (is_identifier(token)) {
      operand.names.push_back(stem(token));
    }
  }
  return operands;
}

void read_routine(const Item& item, Program& program) {
  Routine& routine = program.routines.emplace_back();
  routine.name = item.name;
  routine.is_kernel = item.kind == Item::Kind::kernel;
  Tokenizer parameters(item.parameters);
  for (std::string_view token = parameters.next(); !token.empty(); token = parameters.next()) {
    if (is_identifier(token)) routine.parameters.push_back(token);
  }
  Tokenizer body(item.body);
  while (const auto statement = next_statement(body)) {
    if (statement->kind == Statement::Kind::instruction) {
      routine.body.push_back({statement->word, read_operands(statement->operands)});
    } else if (statement->kind == Statement::Kind::declaration) {
      read_variables(statement->text, false, program.variables);
    }
  }
}

}  // namespace

Program parse(std::string_view text) {
  Program program;
  for (const Item& item : outline(text)) {
    if (item.kind == Item::Kind::variables) read_variables(item.text, true, program.variables);
    if (item.has_body) read_routine(item, program);
  }
  return program;
}

}  // namespace unstick::ptx
