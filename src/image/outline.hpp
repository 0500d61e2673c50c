#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "image/tokenizer.hpp"

/// Where the parts of PTX text begin and end. Every result is a view of the text, and any function may
/// throw `Malformed`.
namespace unstick::ptx {

inline constexpr size_t deepest_nesting = 1000;
inline constexpr size_t most_names = size_t{1} << 20;  ///< Of a module's items, and in one declaration.

/// One name in a declaration, such as `table[2] = {1, 2}`.
struct Declarator {
  std::string_view name;
  std::string_view shape;        ///< `[2]`, or the `<8>` of a range of registers.
  std::string_view initialiser;  ///< What follows the `=`.
};

struct Declaration {
  std::string_view specifiers;  ///< All before the first name.
  std::vector<Declarator> declarators;
};

/// `text` ends with its semicolon.
Declaration read_declaration(std::string_view text);

/// Whether a statement that starts with these directives declares variables or registers.
bool is_declaration(std::string_view specifiers);

/// Something at a module's top level.
struct Item {
  enum class Kind { setting, debug, variables, function, kernel, other };

  bool is_routine() const { return kind == Kind::function || kind == Kind::kernel; }

  Kind kind = Kind::other;
  std::string_view text;
  bool is_global = false;  ///< Variables in global memory.
  // The rest is for routines.
  std::string_view name;
  std::string_view results;     ///< With their round brackets.
  std::string_view parameters;  ///< Likewise; empty if there are none.
  std::string_view directives;  ///< Between the parameters and the body.
  std::string_view body;        ///< Without its braces.
  bool has_body = false;
};

std::vector<Item> outline(std::string_view text);

struct Statement {
  enum class Kind { open, close, label, debug, declaration, directive, instruction };

  Kind kind;
  std::string_view text;      ///< From an instruction's guard to its semicolon.
  std::string_view word;      ///< The opcode, the label or the first directive.
  std::string_view operands;  ///< All that follows that word.
};

/// The next statement of a routine's body, or nothing at its end.
std::optional<Statement> next_statement(Tokenizer& body);

}  // namespace unstick::ptx
