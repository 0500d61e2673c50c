#include "ptx/program.hpp"

#include <charconv>

#include "ptx/tokenizer.hpp"
#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

size_t number_in(std::string_view token) {
  const bool is_hexadecimal = token.starts_with("0x") || token.starts_with("0X");
  if (is_hexadecimal) token.remove_prefix(2);
  size_t number = 0;
  std::from_chars(token.begin(), token.end(), number, is_hexadecimal ? 16 : 10);
  return number;
}

/// The bytes in a type such as `.u32`; 0 for any other directive.
size_t size_of_type(std::string_view directive) {
  const bool is_type = directive.size() > 2 && std::string_view("bsuf").find(directive[1]) != directive.npos;
  return is_type ? number_in(directive.substr(2)) / 8 : 0;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(text) {}

  Program run() && {
    bool is_extern = false;
    for (std::string_view token = tokens_.next(); !token.empty(); token = tokens_.next()) {
      if (token == ".entry" || token == ".func") {
        read_routine(token == ".entry");
      } else if ((token == ".global" || token == ".const") && !is_extern) {
        read_variables(token == ".const");
      } else if (token == ".section") {
        skip_past("}");
      }
      is_extern = token == ".extern";
    }
    return std::move(program_);
  }

 private:
  std::string_view required() {
    const std::string_view token = tokens_.next();
    if (token.empty()) throw Malformed("its PTX ends in the middle of a statement");
    return token;
  }

  void skip_past(std::string_view end) {
    while (required() != end) {
    }
  }

  /// One declaration, which may list several variables.
  void read_variables(bool constant) {
    Variable shared{.name = {}, .size = 1, .constant = constant};
    std::string_view token = required();
    for (; !is_identifier(token); token = required()) {
      shared.managed |= token == ".managed";
      if (size_of_type(token) != 0) shared.size *= size_of_type(token);
      if (token == ".v2" || token == ".v4") shared.size *= number_in(token.substr(2));
    }
    while (true) {
      Variable variable = shared;
      variable.name = token;
      int depth = 0;
      bool is_unsized = false;  // As in `a[] = {1, 2}`.
      size_t initialisers = 1;
      for (token = required(); token != ";" && (token != "," || depth > 0); token = required()) {
        depth += static_cast<int>(token == "{") - static_cast<int>(token == "}");
        if (token == "," && depth == 1) ++initialisers;
        if (token == "[") {
          token = required();
          is_unsized |= token == "]";
          if (token != "]") variable.size *= number_in(token);
        }
        variable.initialised |= token == "=";
        variable.holds_addresses |= is_identifier(token);
      }
      if (is_unsized) variable.size *= initialisers;
      program_.variables.push_back(std::move(variable));
      if (token == ";") return;
      token = required();
    }
  }

  void read_routine(bool is_kernel) {
    Routine routine;
    routine.is_kernel = is_kernel;
    int depth = 0;
    for (std::string_view token = required(); token != "{"; token = required()) {
      if (token == ";") return;  // Only declared.
      if (token == ".pragma") skip_past(";");
      depth += static_cast<int>(token == "(") - static_cast<int>(token == ")");
      if (!is_identifier(token)) continue;
      if (depth == 0 && routine.name.empty()) routine.name = token;
      if (depth > 0 && !routine.name.empty()) routine.parameters.push_back(token);
    }
    read_body(routine.body);
    program_.routines.push_back(std::move(routine));
  }

  void read_body(std::vector<Instruction>& body) {
    for (size_t depth = 1; depth > 0;) {
      const std::string_view token = required();
      if (token == "{") {
        ++depth;
      } else if (token == "}") {
        --depth;
      } else if (token == ".loc" || token == ".file") {
        tokens_.skip_line();
      } else if (token == ".global") {
        read_variables(false);
      } else if (token.starts_with('.')) {
        skip_past(";");
      } else if (token == "@") {
        if (required() == "!") required();
      } else if (is_identifier(token)) {
        const std::string_view first = required();
        if (first != ":") body.push_back({token, read_operands(first)});
      }
    }
  }

  std::vector<Operand> read_operands(std::string_view token) {
    std::vector<Operand> operands(1);
    for (int depth = 0; token != ";"; token = required()) {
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
        operand.names.push_back(token.substr(0, token.find('.')));  // `%v.x` is part of `%v`.
      }
    }
    return operands;
  }

  Tokenizer tokens_;
  Program program_;
};

}  // namespace

Program parse(std::string_view text) { return Parser(text).run(); }

}  // namespace unstick::ptx
