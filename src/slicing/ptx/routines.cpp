#include "slicing/ptx/routines.hpp"

#include "image/outline.hpp"

namespace unstick::ptx {
namespace {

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

Routine read_routine(const Item& item) {
  Routine routine;
  routine.is_kernel = item.kind == Item::Kind::kernel;
  Tokenizer parameters(item.parameters);
  for (std::string_view token = parameters.next(); !token.empty(); token = parameters.next()) {
    if (is_identifier(token)) routine.parameters.push_back(token);
  }
  Tokenizer body(item.body);
  while (const auto statement = next_statement(body)) {
    if (statement->kind == Statement::Kind::instruction)
      routine.body.push_back({statement->word, read_operands(statement->operands)});
  }
  return routine;
}

}  // namespace

std::vector<Routine> read_routines(std::string_view text) {
  std::vector<Routine> routines;
  for (const Item& item : outline(text)) {
    if (item.has_body) routines.push_back(read_routine(item));
  }
  return routines;
}

}  // namespace unstick::ptx
