#include "image/outline.hpp"

#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

void skip_past(Tokenizer& tokens, std::string_view end) {
  while (tokens.required() != end) {
  }
}

/// Takes tokens up to the bracket that closes one already taken.
void skip_nested(Tokenizer& tokens, char open, char close) {
  for (size_t depth = 1; depth > 0;) {
    const char mark = tokens.required().front();
    if (mark == open && ++depth > deepest_nesting) throw Malformed("its PTX is nested too deeply");
    if (mark == close) --depth;
  }
}

/// A list in round brackets, if one is next.
std::string_view take_list(Tokenizer& tokens) {
  if (tokens.peek() != "(") return tokens.rest().substr(0, 0);
  const std::string_view open = tokens.next();
  skip_nested(tokens, '(', ')');
  return tokens.since(open);
}

/// `.loc` and `.file` have no semicolon, and a statement may follow on the same line.
void skip_location(Tokenizer& tokens) {
  while (true) {
    const std::string_view token = tokens.peek();
    if (!integer_in(token) && !token.starts_with('"') && !is_one_of(token, {",", "+"})) return;
    tokens.next();
    if (token != ",") continue;
    if (tokens.accept("function_name")) tokens.required();
    tokens.accept("inlined_at");
  }
}

/// The directives before a declaration's first name, with their numbers and attributes.
std::string_view take_specifiers(Tokenizer& tokens) {
  const std::string_view start = tokens.rest();
  while (!is_identifier(tokens.peek()) && tokens.peek() != ";") {
    if (tokens.required() == "(") skip_nested(tokens, '(', ')');
  }
  return tokens.since(start);
}

void read_routine(Tokenizer& tokens, Item& item) {
  if (tokens.accept(".attribute")) take_list(tokens);
  item.results = take_list(tokens);
  item.name = tokens.required();
  if (!is_identifier(item.name)) throw Malformed("a function in its PTX has no name");
  item.parameters = take_list(tokens);
  const std::string_view start = tokens.rest();
  std::string_view token = tokens.required();
  for (; token != "{" && token != ";"; token = tokens.required()) {
    if (token == ".pragma") skip_past(tokens, ";");
    // A prototype needs no semicolon, and must not be given the next function's body.
    if (has_directive(token, {".entry", ".func"})) throw Malformed("a prototype in its PTX has no end");
  }
  item.directives = {start.data(), token.data()};
  item.has_body = token == "{";
  if (!item.has_body) return;
  skip_nested(tokens, '{', '}');
  item.body = {token.data() + 1, tokens.rest().data() - 1};
}

Item read_item(Tokenizer& tokens) {
  Item item;
  const Tokenizer start = tokens;
  const std::string_view first = tokens.next();
  std::string_view token = first;
  while (is_one_of(token, {".extern", ".visible", ".weak", ".common"})) token = tokens.required();

  if (is_one_of(token, {".version", ".target", ".address_size"})) {
    item.kind = Item::Kind::setting;
    do {
      tokens.required();
    } while (tokens.accept(","));
  } else if (is_one_of(token, {".file", ".loc"})) {
    item.kind = Item::Kind::debug;
    skip_location(tokens);
  } else if (token == ".section") {
    item.kind = Item::Kind::debug;
    skip_past(tokens, "}");
  } else if (has_directive(token, {".entry", ".func"})) {
    item.kind = has_directive(token, {".entry"}) ? Item::Kind::kernel : Item::Kind::function;
    read_routine(tokens, item);
  } else if (token.starts_with('.')) {
    tokens = start;
    const std::string_view specifiers = take_specifiers(tokens);
    if (is_declaration(specifiers)) item.kind = Item::Kind::variables;
    item.is_global = has_directive(specifiers, {".global"});
    skip_past(tokens, ";");
  } else if (token != ";") {
    throw Malformed("its PTX has a statement outside any function");
  }
  item.text = tokens.since(first);
  return item;
}

}  // namespace

bool is_declaration(std::string_view specifiers) {
  return has_directive(specifiers, {".reg", ".param", ".local", ".shared", ".global", ".const", ".tex"});
}

Declaration read_declaration(std::string_view text) {
  Tokenizer tokens(text);
  Declaration declaration{take_specifiers(tokens), {}};
  for (std::string_view token; token != ";";) {
    if (declaration.declarators.size() == most_names) throw Malformed("its PTX declares too many names");
    Declarator& each = declaration.declarators.emplace_back();
    each.name = tokens.required();
    if (!is_identifier(each.name)) throw Malformed("a variable in its PTX has no name");
    for (token = tokens.required(); !is_one_of(token, {"=", ",", ";"});) token = tokens.required();
    each.shape = {each.name.end(), token.begin()};
    if (token != "=") continue;
    const std::string_view start = tokens.rest();
    for (token = tokens.required(); token != "," && token != ";"; token = tokens.required()) {
      if (token == "{") skip_nested(tokens, '{', '}');
    }
    each.initialiser = {start.data(), token.data()};
  }
  return declaration;
}

std::vector<Item> outline(std::string_view text) {
  std::vector<Item> items;
  for (Tokenizer tokens(text); !tokens.peek().empty();) {
    if (items.size() == most_names) throw Malformed("its PTX declares too many names");
    items.push_back(read_item(tokens));
  }
  return items;
}

std::optional<Statement> next_statement(Tokenizer& body) {
  using Kind = Statement::Kind;
  const std::string_view first = body.next();
  if (first.empty()) return std::nullopt;
  std::string_view word = first;
  if (first == "@") {
    body.accept("!");
    body.required();
    word = body.required();
  }
  const std::string_view after_word = body.rest();

  Kind kind = Kind::directive;
  if (first == "{" || first == "}") {
    kind = first == "{" ? Kind::open : Kind::close;
  } else if (first == ".loc" || first == ".file") {
    kind = Kind::debug;
    skip_location(body);
  } else if (is_identifier(first) && body.accept(":")) {
    kind = Kind::label;
  } else if (first != ";") {
    skip_past(body, ";");
    if (is_identifier(word)) {
      kind = Kind::instruction;
    } else if (!first.starts_with('.')) {
      throw Malformed("its PTX has a statement that is neither an instruction nor a directive");
    } else if (first != ".callprototype" && is_declaration(body.since(first))) {
      kind = Kind::declaration;
    }
  }
  return Statement{kind, body.since(first), word, body.since(after_word)};
}

}  // namespace unstick::ptx
