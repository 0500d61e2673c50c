#include <gtest/gtest.h>

#include <map>
#include <random>

#include "slicing/ptx/module.hpp"
#include "slicing/ptx/slice.hpp"

namespace unstick::ptx {
namespace {

/// Registers, and words of memory under names such as `unstick_slice+4`.
using Values = std::map<std::string, uint32_t>;

/// Runs straight-line 32-bit code. Reading what was never written throws.
void interpret(std::string_view code, Values& values) {
  Tokenizer body(code);
  while (const auto statement = next_statement(body)) {
    if (statement->kind != Statement::Kind::instruction || statement->word == "call") continue;
    std::vector<std::string> operands(1);
    Tokenizer tokens(statement->operands);
    for (auto token = tokens.next(); token != ";"; token = tokens.next()) {
      if (token == ",") operands.emplace_back();
      if (!is_one_of(token, {",", "[", "]"})) operands.back() += token;
    }
    const auto in = [&](size_t i) -> uint32_t {
      return is_identifier(operands.at(i)) ? values.at(operands[i]) : integer_in(operands[i]).value();
    };
    const auto result = [&](std::string_view opcode) -> uint32_t {
      if (opcode == "add.u32") return in(1) + in(2);
      if (opcode == "div.u32") return in(1) / in(2);
      if (opcode == "rem.u32") return in(1) % in(2);
      if (opcode == "mul.lo.u32") return in(1) * in(2);
      if (opcode == "mad.lo.u32") return in(1) * in(2) + in(3);
      if (is_one_of(opcode, {"mov.u32", "mov.b32", "ld.param.u32", "ld.shared.u32", "st.shared.u32"}))
        return in(1);
      throw std::logic_error(std::string(opcode));
    };
    values[operands[0]] = result(statement->word);
  }
}

/// A kernel and a function that each copy every special register to one named like `out_ctaid.x`.
std::string reader_of_everything() {
  std::string reads;
  for (const char* name : {"ctaid", "nctaid", "clusterid", "nclusterid"}) {
    for (const char* axis : {".x", ".y", ".z"}) {
      reads.append("mov.u32 out_").append(name).append(axis).append(", %").append(name).append(axis) += ';';
    }
  }
  return ".func f() {" + reads + "} .entry k() {" + reads + "call f; }";
}

/// Small, anywhere, or at the very top of the range from 1 to `most`.
uint32_t pick(std::mt19937_64& random, uint64_t most) {
  const uint64_t small = random() % std::min<uint64_t>(most, 4);
  return std::array{1 + small, 1 + random() % most, most - small}[random() % 3];
}

void check_a_block(const Module& sliced, std::array<unsigned, 3> cluster, std::mt19937_64& random) {
  constexpr uint32_t largest = INT32_MAX;
  std::array<uint32_t, 3> grid{};
  std::array<uint32_t, 3> first{};
  std::array<uint32_t, 3> within{};
  Values values;
  for (size_t i = 0; i < 3; ++i) {
    grid[i] = pick(random, largest / cluster[i]);
    first[i] = pick(random, grid[i]) - 1;
    within[i] = random() % cluster[i];
    values["unstick_slice+" + std::to_string(4 * i)] = first[i];
    values["unstick_slice+" + std::to_string(12 + 4 * i)] = grid[i];
  }
  using Wide = unsigned __int128;
  const Wide start = (Wide{first[2]} * grid[1] + first[1]) * grid[0] + first[0];
  const Wide left = Wide{grid[0]} * grid[1] * grid[2] - start;
  const uint32_t k = pick(random, std::min<Wide>(left, largest / cluster[0])) - 1;
  values["%ctaid.x"] = k * cluster[0] + within[0];
  values["%ctaid.y"] = within[1];
  values["%ctaid.z"] = within[2];

  for (const char* routine : {"k", "f"}) {
    interpret(sliced.find(routine)->body, values);
    Wide place = start + k;
    for (size_t i = 0; i < 3; place /= grid[i++]) {
      const std::string axis{'.', "xyz"[i]};
      const auto index = static_cast<uint32_t>(place % grid[i]);
      ASSERT_EQ(values.at("out_clusterid" + axis), index) << routine << axis;
      ASSERT_EQ(values.at("out_nclusterid" + axis), grid[i]) << routine << axis;
      ASSERT_EQ(values.at("out_ctaid" + axis), index * cluster[i] + within[i]) << routine << axis;
      ASSERT_EQ(values.at("out_nctaid" + axis), grid[i] * cluster[i]) << routine << axis;
    }
    // A function sees none of its caller's registers.
    std::erase_if(values, [](const auto& each) { return !each.first.starts_with("unstick_place"); });
  }
}

TEST(Prologue, GivesEveryBlockItsOriginalPlace) {
  std::mt19937_64 random(1);
  for (const auto& cluster : {std::array{1U, 1U, 1U}, {2, 1, 1}, {3, 2, 1}, {1, 1, 4}, {2, 2, 2}}) {
    const std::string text = slice_kernel(reader_of_everything(), "k", cluster);
    const Module sliced(text);
    for (int round = 0; round < 60; ++round) ASSERT_NO_FATAL_FAILURE(check_a_block(sliced, cluster, random));
  }
}

}  // namespace
}  // namespace unstick::ptx
