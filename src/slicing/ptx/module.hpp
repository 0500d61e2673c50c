#pragma once

#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "image/outline.hpp"
#include "support/function_ref.hpp"

namespace unstick::ptx {

/// No pass reads or writes more text than this.
inline constexpr size_t largest_text = size_t{256} << 20;

/// A module's items, and which of them each name in its code means. A `Module` holds views of the text. Any
/// member may throw `Malformed`, or `Unsliceable` if a name is ambiguous.
class Module {
 public:
  /// The tokens of a statement that name the module's variables and routines.
  using Uses = std::span<const std::string_view>;
  using Visitor = FunctionRef<void(const Statement&, Uses)>;

  /// As for the driver, the text ends at its first NUL.
  explicit Module(std::string_view text);

  std::string_view text() const { return text_; }
  const std::vector<Item>& items() const { return items_; }

  /// The item that defines the name, or else one that declares it, or null.
  const Item* find(std::string_view name) const;

  /// Null unless `name` is a kernel with a body.
  const Item* find_kernel(std::string_view name) const;

  /// Throws `Malformed` where `find_kernel` gives null.
  const Item& kernel(std::string_view name) const;

  /// Visits each statement of a routine in order. An item of variables is one statement.
  void visit(const Item& item, Visitor visitor) const;

  /// `start`, and the items that it names, directly or not.
  std::vector<const Item*> reachable_from(const Item& start) const;

 private:
  void define(std::string_view name, const Item& item, bool is_definition);

  struct Symbol {
    const Item* item;
    bool is_defined;
  };

  std::string_view text_;
  std::vector<Item> items_;
  std::unordered_map<std::string_view, Symbol> symbols_;
};

}  // namespace unstick::ptx
