#include "slicing/ptx/slice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>
#include <optional>
#include <unordered_map>
#include <utility>

#include "slicing/ptx/module.hpp"
#include "slicing/ptx/rewriter.hpp"

namespace unstick::ptx {
namespace {

using Shape = std::array<unsigned, 3>;

// Each word of each special register has a replacement, `%unstick_ctaid_x` and so on. The replacements are
// not vectors: ptxas would take those, but the compiler of driver 580 crashes on one in a device function.
constexpr std::array<std::string_view, 4> specials{"ctaid", "nctaid", "clusterid", "nclusterid"};
constexpr std::string_view axes = "xyz";
using Specials = std::bitset<specials.size()>;

struct Reads {
  Specials all;
  Specials narrow;  ///< By a 16-bit `mov`, which takes a special register but no ordinary 32-bit one.
};

std::optional<size_t> special_in(std::string_view token) {
  if (!token.starts_with('%')) return std::nullopt;
  const auto* found = std::find(specials.begin(), specials.end(), stem(token).substr(1));
  return found == specials.end() ? std::nullopt : std::optional<size_t>(found - specials.begin());
}

/// Calls `action(token, special, is_narrow)`.
template <class Action>
void for_each_read(const Statement& statement, Action action) {
  std::optional<bool> is_narrow;
  Tokenizer tokens(statement.text);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    const auto special = special_in(token);
    if (!special) continue;
    if (statement.kind != Statement::Kind::instruction) {
      throw Unsliceable(fmt::format("its PTX gives {} a meaning of its own", stem(token)));
    }
    if (!is_narrow) {
      is_narrow = stem(statement.word) == "mov" && has_directive(statement.text, {".u16", ".s16", ".b16"});
    }
    action(token, *special, *is_narrow);
  }
}

Reads reads_of(const Item& routine) {
  Reads reads;
  Tokenizer body(routine.body);
  while (const auto statement = next_statement(body)) {
    for_each_read(*statement, [&](std::string_view, size_t special, bool is_narrow) {
      reads.all.set(special);
      if (is_narrow) reads.narrow.set(special);
    });
  }
  return reads;
}

/// Calls `action(name, axis, offset)` for each word of these registers, as they lie in `unstick_place`.
template <class Action>
void for_each_word(Specials chosen, Specials shared, Action action) {
  for (size_t i = 0, offset = 0; i < specials.size(); offset += shared[i++] ? 12 : 0) {
    for (size_t axis = 0; chosen[i] && axis < 3; ++axis) action(specials[i], axes[axis], offset + 4 * axis);
  }
}

std::string stand_in(size_t special, bool is_narrow) {
  return fmt::format("%unstick_{}{}", specials[special], is_narrow ? "16" : "");
}

std::string replacement_for(std::string_view token, size_t special, bool is_narrow) {
  const std::string name = stand_in(special, is_narrow);
  const std::string_view part = token.substr(stem(token).size());
  if (part.empty()) return fmt::format("{{{0}_x, {0}_y, {0}_z, {0}_w}}", name);
  const size_t word = std::string_view("xyzwrgba").find(part.back());
  if (part.size() != 2 || word == part.npos) throw Unsliceable(fmt::format("its PTX reads {}", token));
  return fmt::format("{}_{}", name, "xyzw"[word % 4]);
}

std::string declare(Specials chosen, unsigned bits) {
  std::string code;
  for (size_t i = 0; i < specials.size(); ++i) {
    if (!chosen[i]) continue;
    code += fmt::format(".reg .b{0} {1}_x, {1}_y, {1}_z, {1}_w;\n\tmov.b{0} {1}_w, 0;\n\t", bits,
                        stand_in(i, bits == 16));
  }
  return code;
}

std::string narrow_copies(Specials narrow) {
  std::string code = declare(narrow, 16);
  for_each_word(narrow, {}, [&](std::string_view name, char axis, size_t) {
    code += fmt::format("cvt.u16.u32 %unstick_{0}16_{1}, %unstick_{0}_{1};\n\t", name, axis);
  });
  return code;
}

/// Adds the cluster's number in the slice to `first`, carrying from x to y to z. No sum passes 2^32, since
/// both of its terms are below 2^31.
std::string kernel_prologue(const Shape& cluster, Specials shared) {
  std::string code = declare(Specials().set(), 32);
  code += fmt::format(
      ".reg .b32 %unstick_sum, %unstick_carry;\n\t"
      "mov.u32 %unstick_ctaid_x, %ctaid.x;\n\t"
      "div.u32 %unstick_carry, %unstick_ctaid_x, {0};\n\t"
      "rem.u32 %unstick_ctaid_x, %unstick_ctaid_x, {0};\n\t"
      "mov.u32 %unstick_ctaid_y, {1};\n\t"
      "mov.u32 %unstick_ctaid_z, {2};\n\t",
      cluster[0], cluster[1] == 1 ? "0" : "%ctaid.y", cluster[2] == 1 ? "0" : "%ctaid.z");
  for (size_t i = 0; i < 3; ++i) {
    const std::string_view carry =
        i < 2 ? "div.u32 %unstick_carry, %unstick_sum, %unstick_nclusterid_{0};\n\t"
                "rem.u32 %unstick_clusterid_{0}, %unstick_sum, %unstick_nclusterid_{0};\n\t"
              : "mov.u32 %unstick_clusterid_{0}, %unstick_sum;\n\t";
    code += fmt::format(
        "ld.param.u32 %unstick_sum, [unstick_slice+{1}];\n\t"
        "ld.param.u32 %unstick_nclusterid_{0}, [unstick_slice+{2}];\n\t"
        "add.u32 %unstick_sum, %unstick_sum, %unstick_carry;\n\t"
        "{3}"
        "mad.lo.u32 %unstick_ctaid_{0}, %unstick_clusterid_{0}, {4}, %unstick_ctaid_{0};\n\t"
        "mul.lo.u32 %unstick_nctaid_{0}, %unstick_nclusterid_{0}, {4};\n\t",
        axes[i], offsetof(SliceParameter, first) + 4 * i, offsetof(SliceParameter, grid) + 4 * i,
        fmt::format(fmt::runtime(carry), axes[i]), cluster[i]);
  }
  // No barrier is needed: a block's threads all write the same values, and each reads after its own write.
  for_each_word(shared, shared, [&](std::string_view name, char axis, size_t offset) {
    code += fmt::format("st.shared.u32 [unstick_place+{}], %unstick_{}_{};\n\t", offset, name, axis);
  });
  return code;
}

std::string function_prologue(Specials read, Specials shared) {
  std::string code = declare(read, 32);
  for_each_word(read, shared, [&](std::string_view name, char axis, size_t offset) {
    code += fmt::format("ld.shared.u32 %unstick_{}_{}, [unstick_place+{}];\n\t", name, axis, offset);
  });
  return code;
}

void rewrite_body(const Item& routine, std::string prologue, Rewriter& result) {
  using Kind = Statement::Kind;
  Tokenizer body(routine.body);
  while (const auto statement = next_statement(body)) {
    // After the pragmas that apply to the whole routine, and before any label that a loop might return to.
    const Kind kind = statement->kind;
    if (!prologue.empty() && (kind == Kind::instruction || kind == Kind::label || kind == Kind::open)) {
      result.insert_before(statement->text, prologue);
      prologue.clear();
    }
    for_each_read(*statement, [&](std::string_view token, size_t special, bool is_narrow) {
      result.replace(token, replacement_for(token, special, is_narrow));
    });
  }
}

void add_parameter(const Item& entry, Rewriter& result) {
  constexpr std::string_view parameter = ".param .align 4 .b8 unstick_slice[24]";
  Tokenizer tokens(entry.parameters);
  if (!tokens.accept("(")) return result.insert_after(entry.name, fmt::format("({})", parameter));
  std::string_view last = entry.parameters.substr(0, 1);
  while (tokens.peek().end() != entry.parameters.end()) last = tokens.next();
  result.insert_after(last, fmt::format("{}{}", last == "(" ? "" : ",\n\t", parameter));
}

void check_cluster(const Item& entry, const Shape& cluster) {
  if (std::count(cluster.begin(), cluster.end(), 0) != 0) throw Malformed("its clusters are empty");
  Tokenizer tokens(entry.directives);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token != ".reqnctapercluster") continue;
    for (size_t i = 0; i < 3; ++i) {
      const auto required = i == 0 || tokens.accept(",") ? integer_in(tokens.next()) : 1;
      if (required != cluster[i]) throw Unsliceable("it was compiled for clusters of another shape");
    }
  }
}

/// `unstick_place` moves dynamic shared memory along, and only this kernel writes it.
void check_room_for_place(const Module& module, const std::vector<const Item*>& reached) {
  for (const Item& item : module.items()) {
    if (item.kind == Item::Kind::kernel && item.name != reached.front()->name) {
      throw Unsliceable("its functions may be shared with another kernel");
    }
  }
  bool is_dynamic = false;
  bool needs_alignment = false;
  for (const Item* item : reached) {
    is_dynamic |= item->kind == Item::Kind::variables && has_directive(item->text, {".extern"}) &&
                  has_directive(item->text, {".shared"});
    Tokenizer tokens(item->body);
    for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
      if (is_one_of(token, {"%total_smem_size", "%aggr_smem_size"})) {
        throw Unsliceable("it reads the size of its shared memory, which slicing would change");
      }
      needs_alignment |=
          is_one_of(stem(token), {"wgmma", "tcgen05"}) || token.find(".bulk.tensor") != token.npos;
    }
  }
  // Such kernels often count on an alignment that they don't declare.
  if (is_dynamic && needs_alignment)
    throw Unsliceable("slicing would move its tensor tiles in shared memory");
}

void check_names(std::string_view text) {
  Tokenizer tokens(text);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token.starts_with("%unstick_") || is_one_of(token, {"unstick_slice", "unstick_place"})) {
      throw Unsliceable("its PTX uses a name that unstick needs");
    }
  }
}

}  // namespace

std::string slice_kernel(std::string_view text, std::string_view kernel, Shape cluster) {
  const Module module(text);
  const Item& entry = module.kernel(kernel);
  check_names(module.text());
  check_cluster(entry, cluster);

  const std::vector<const Item*> reached = module.reachable_from(entry);
  std::unordered_map<const Item*, Reads> readers;
  Specials shared;
  for (const Item* item : reached) {
    const Reads reads = reads_of(*item);
    if (item == &entry || reads.all.any()) readers.emplace(item, reads);
    if (item != &entry) shared |= reads.all;
  }
  if (shared.any()) check_room_for_place(module, reached);

  Rewriter result(module.text());
  bool lacks_place = shared.any();
  for (const Item& item : module.items()) {
    if (item.is_routine() && std::exchange(lacks_place, false)) {
      // A multiple of 16 bytes, so that what follows it stays as aligned as a vector needs.
      const size_t size = round_up(12 * shared.count(), 16);
      result.insert_before(item.text, fmt::format(".shared .align 16 .b8 unstick_place[{}];\n", size));
    }
    if (item.name == kernel) add_parameter(item, result);
    const auto reader = readers.find(&item);
    if (reader == readers.end()) continue;
    const Reads& reads = reader->second;
    const std::string prologue =
        &item == &entry ? kernel_prologue(cluster, shared) : function_prologue(reads.all, shared);
    rewrite_body(item, prologue + narrow_copies(reads.narrow), result);
  }
  return std::move(result).finish();
}

}  // namespace unstick::ptx
