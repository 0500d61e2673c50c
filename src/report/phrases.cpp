#include "report/phrases.hpp"

#include <fmt/core.h>

#include <cmath>

#include "report/signatures.hpp"
#include "report/words.hpp"

namespace unstick::report {

std::string argument_of(const Evidence& evidence) {
  return fmt::format("{}argument {}", evidence.is_whole ? "" : "a pointer in ", evidence.parameter + 1);
}

std::string row(std::string_view label, std::string_view text) {
  return fmt::format("  {:<10} {}\n", label, printable(text));
}

std::string counted(uint64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", with_commas(count), count == 1 ? one : many);
}

std::string in_time(double milliseconds) {
  return milliseconds < 1000 ? fmt::format("{:.4g} ms", milliseconds)
                             : fmt::format("{:g} s", std::round(milliseconds) / 1000);
}

std::string in_brackets(const Shape& index) {
  return fmt::format("({},{},{})", index[0], index[1], index[2]);
}

std::string shortened(const std::string& name) {
  constexpr size_t longest_name_shown = 120;
  const std::string bare = short_name(name);
  return bare.size() > longest_name_shown ? bare.substr(0, longest_name_shown) + "..." : bare;
}

std::string describe(const std::string& kernel, const Shape& grid, const Shape& block) {
  return fmt::format("{}  grid {}, block {}", shortened(kernel), in_words(grid), in_words(block));
}

std::string describe(const Buffer& buffer) {
  return fmt::format("{} at {:#x}", in_units(buffer.bytes), buffer.address);
}

std::string describe(const Access& access, const Evidence* argument) {
  const std::string text = fmt::format("a {} at {:#x}", access.is_write ? "write" : "read", access.address);
  if (access.memory)
    return text +
           (access.memory == Evidence::Memory::freed ? ", in a freed buffer" : ", in plain host memory");
  if (!access.beside) return text + (access.is_near_null() ? ", near null" : "");
  const auto [start, bytes] = *access.beside;
  if (access.address - start < bytes) return text + ", in the buffer of " + describe(*access.beside);
  const bool is_before = access.address < start;
  const uint64_t gap = is_before ? start - access.address : access.address - start - bytes;
  const std::string side = fmt::format("{}, {} {}", text, gap == 0 ? "just" : "about " + in_units(gap),
                                       is_before ? "before the start of" : "past the end of");
  if (argument != nullptr && !access.is_divided)
    return fmt::format("{} {} ({})", side, argument_of(*argument), describe(*access.beside));
  return side + " the buffer of " + describe(*access.beside) +
         (argument != nullptr ? ", which holds " + argument_of(*argument) : "");
}

std::string describe(const Assertion& failed) {
  constexpr size_t longest_condition = 160;
  return fmt::format("`{}{}` at {}:{}, {}thread {}", failed.condition.substr(0, longest_condition),
                     failed.condition.size() > longest_condition ? "..." : "", failed.file, failed.line,
                     failed.block ? "block " + in_brackets(*failed.block) + ", " : "",
                     in_brackets(failed.thread));
}

const char* describe(Cause cause) {
  constexpr std::array words{
      "",
      "a stack overflow, or a negative index into a local array; cudaLimitStackSize sets each thread's stack",
      "an index past the end of a local array", "an access outside the block's shared memory",
      "probably an exhausted device heap, since malloc then returns null; cudaLimitMallocHeapSize sets its "
      "size"};
  return words.at(static_cast<size_t>(cause));
}

}  // namespace unstick::report
