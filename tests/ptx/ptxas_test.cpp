#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "image/cubin.hpp"
#include "slicing/ptx/bind_globals.hpp"
#include "slicing/ptx/extract.hpp"
#include "slicing/ptx/limit_registers.hpp"
#include "slicing/ptx/module.hpp"
#include "slicing/ptx/slice.hpp"
#include "support/files.hpp"
#include "text.hpp"

namespace unstick::ptx {
namespace {

constexpr unsigned register_limit = 32;

struct Assembled {
  unsigned registers;
  CubinState state;
};

/// Its files stay in the build directory, to be looked at after a failure.
Assembled assemble(const std::string& text, const std::string& name) {
  const std::string path = COMPILED "/rewritten_" + name;
  std::ofstream(path + ".ptx") << text;
  const std::string target = text.find(".target sm_90a") != std::string::npos ? "sm_90a" : "sm_90";
  const std::string command =
      "'" PTXAS "' -v -arch=" + target + " '" + path + ".ptx' -o '" + path + ".cubin' 2>'" + path + ".log'";
  const int status = std::system(command.c_str());
  const std::string log = read_file(path + ".log");
  if (status != 0) throw std::runtime_error(path + ": " + log);
  return {static_cast<unsigned>(std::stoul(log.substr(log.find("Used ") + 5))),
          read_state(read_file(path + ".cubin"))};
}

void check_rewritten(const std::string& module, const std::string& kernel, const std::string& name) {
  SCOPED_TRACE(kernel);
  const Extract extract = extract_kernel(module, kernel).value();
  EXPECT_EQ(extract.is_debug, name == "debug");
  std::map<std::string, uint64_t, std::less<>> addresses;
  for (const std::string& each : extract.globals) addresses[each] = 0x7f0000000000 + 4096 * addresses.size();
  const bool is_clustered = kernel == "clustered";
  const unsigned side = is_clustered ? 2 : 1;
  const std::string text = limit_registers(
      slice_kernel(bind_globals(extract.text, addresses), kernel, {side, side, 1}), kernel, register_limit);

  const size_t prologue = text.find("%unstick_sum");
  const size_t prologue_end = text.find("[unstick_slice+0]");
  EXPECT_EQ(raw_reads(text.substr(prologue, prologue_end - prologue)), is_clustered ? 2 : 1);
  EXPECT_EQ(raw_reads(text), is_clustered ? 2 : 1);

  const Assembled assembled = assemble(text, name + "_" + kernel.substr(0, 60));
  EXPECT_LE(assembled.registers, register_limit);
  std::vector<std::string> constants;
  for (const Variable& each : assembled.state.globals)
    EXPECT_FALSE(addresses.contains(each.name)) << each.name;
  for (const Variable& each : assembled.state.constants) constants.push_back(each.name);
  for (const std::string& each : extract.constants) {
    EXPECT_EQ(std::count(constants.begin(), constants.end(), each), 1) << each;
  }
}

/// Returns how many kernels were rewritten.
int check_module(const std::string& name) {
  using enum Unsliceable::Cause;
  const std::map<std::string, Unsliceable::Cause> causes{{"refused_call", indirect_call},
                                                         {"refused_address", indirect_call},
                                                         {"refused_constant", other},
                                                         {"refused_foreign_call", other},
                                                         {"refused_launch", device_launch}};
  const std::string module = read_file(COMPILED "/" + name + ".ptx");
  int rewritten = 0;
  for (const Item& item : outline(module)) {
    if (item.kind != Item::Kind::kernel || !item.has_body) continue;
    const std::string kernel(item.name);
    try {
      check_rewritten(module, kernel, name);
      EXPECT_FALSE(causes.contains(kernel)) << kernel;
      ++rewritten;
    } catch (const Unsliceable& error) {
      EXPECT_TRUE(causes.contains(kernel) && causes.at(kernel) == error.cause)
          << kernel << ": " << error.what();
    }
  }
  return rewritten;
}

TEST(Ptxas, TakesPlainKernels) { EXPECT_EQ(check_module("plain"), 10); }
TEST(Ptxas, TakesDebugKernels) { EXPECT_EQ(check_module("debug"), 10); }
TEST(Ptxas, TakesKernelsWithLineInformation) { EXPECT_EQ(check_module("lineinfo"), 10); }
TEST(Ptxas, TakesRelocatableKernels) { EXPECT_EQ(check_module("rdc"), 11); }
TEST(Ptxas, TakesCubsScan) { EXPECT_GE(check_module("scan"), 2); }

TEST(Ptxas, TakesHandWrittenPtx) {
  const std::string module = read_file(FIXTURES "/by_hand.ptx");
  assemble(module, "by_hand_original");
  check_rewritten(module, "k", "by_hand");
}

TEST(Ptxas, TakesInstructionsOfOneArchitecture) {
  check_rewritten(R"(.version 8.0
    .target sm_90a
    .address_size 64
    .entry k() { wgmma.fence.sync.aligned; ret; })",
                  "k", "specific");
}

TEST(Ptxas, WouldUseMoreRegistersWithoutTheLimit) {
  const Extract extract = extract_kernel(read_file(COMPILED "/plain.ptx"), "bounded").value();
  EXPECT_GT(assemble(extract.text, "unlimited").registers, register_limit);
}

}  // namespace
}  // namespace unstick::ptx
