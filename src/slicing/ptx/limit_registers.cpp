#include "slicing/ptx/limit_registers.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "slicing/ptx/module.hpp"
#include "slicing/ptx/rewriter.hpp"

namespace unstick::ptx {

std::string limit_registers(std::string_view text, std::string_view kernel, unsigned most) {
  const Module module(text);
  const Item& entry = module.kernel(kernel);
  for (const Item* item : module.reachable_from(entry)) {
    module.visit(*item, [](const Statement& statement, Module::Uses) {
      // With fewer registers in the block's pool, a warp that asks for more would wait for ever.
      if (stem(statement.word) == "setmaxnreg") throw Unsliceable("it shares out its registers itself");
    });
  }

  Rewriter result(module.text());
  uint64_t limit = std::clamp(most, 1U, 255U);  // ptxas refuses 0, and ignores more than 255.
  Tokenizer tokens(entry.directives);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token != ".maxnreg") continue;
    const auto own = integer_in(tokens.next());
    if (!own) throw Malformed("its PTX has a register limit that is not a number");
    limit = std::min(limit, *own);
    result.remove(tokens.since(token));
  }
  result.insert_after(entry.directives, fmt::format(" .maxnreg {}\n", limit));
  return std::move(result).finish();
}

}  // namespace unstick::ptx
