#include <gtest/gtest.h>

#include "slicing/ptx/bind_globals.hpp"
#include "slicing/ptx/extract.hpp"
#include "slicing/ptx/limit_registers.hpp"
#include "slicing/ptx/module.hpp"
#include "slicing/ptx/slice.hpp"
#include "support/bytes.hpp"
#include "text.hpp"

namespace unstick::ptx {
namespace {

using Strings = std::vector<std::string>;

TEST(Extract, KeepsOnlyWhatTheKernelReaches) {
  const auto extract = extract_kernel(R"(
    .version 8.0 .target sm_80, debug .address_size 64
    .file 1 "a.cu", 12, 34
    .unheard_of 1, 2;
    .global .u32 unused;
    .global .u32 hidden;
    .global .u32 target;
    .extern .global .u32 foreign;
    .global .b8 $str[1] = {0};
    .const .u64 pointer = generic(target);
    .extern .const .u32 table[2];
    .func used();
    .func unreached() { st.u32 [unused], 1; }
    .entry other() { call unreached; }
    .entry k(.param .u32 hidden) {
      .loc 1 2 3, function_name $L__name+1, inlined_at 1 4 5
      ld.param.u32 r, [hidden];
      .loc 1 6 7 call used;
    }
    .func used() { new.opcode r, [pointer], [table+4], foreign, $str; call used; }
    .section .debug_str { $L__name: .b8 0 })",
                                      "k")
                           .value();
  EXPECT_EQ(spaced(extract.text), spaced(R"(
    .version 8.0 .target sm_80 .address_size 64
    .unheard_of 1, 2;
    .global .u32 target;
    .extern .global .u32 foreign;
    .global .b8 $str[1] = {0};
    .visible .const .u64 pointer = generic(target);
    .visible .const .u32 table[2];
    .func used();
    .entry k(.param .u32 hidden) { ld.param.u32 r, [hidden]; call used; }
    .func used() { new.opcode r, [pointer], [table+4], foreign, $str; call used; })"));
  EXPECT_EQ(extract.globals, (Strings{"target", "foreign"}));
  EXPECT_EQ(extract.constants, (Strings{"pointer", "table"}));
  EXPECT_TRUE(extract.is_debug);
}

TEST(Extract, FindsOnlyKernelsWithBodies) {
  const std::string text = std::string(".func f() {} .extern .entry e(); .entry k() {}") + '\0' + "padding";
  for (const char* name : {"f", "e", "missing", ""}) EXPECT_FALSE(extract_kernel(text, name)) << name;
  EXPECT_FALSE(extract_kernel(text, "k").value().is_debug);
}

TEST(Extract, RefusesWhatWouldChangeItsMeaning) {
  using enum Unsliceable::Cause;
  const struct {
    const char* text;
    Unsliceable::Cause cause;
    const char* reason;
  } cases[] = {
      {".func cudaLaunchDeviceV2(); .entry k() { mov.u64 r, k; call cudaLaunchDeviceV2; }", device_launch,
       "launches"},
      {".entry k() { call (r), %rd1, (a), prototype; }", indirect_call, "pointer"},
      {".func f() {} .entry k() { .reg .b64 f; call f; }", indirect_call, "pointer"},
      {".func f() {} .entry k() { mov.u64 r, f; }", indirect_call, "function's address"},
      {".func f() {} .const .u64 t[1] = {f}; .entry k() { ld.const.u64 r, [t]; }", indirect_call,
       "function's"},
      {".entry k() { mov.u64 r, k; }", indirect_call, "kernel's address"},
      {".extern .func f(); .entry k() { call f; }", other, "calls f,"},
      {".func f() { mov.u64 r, %gridid; } .entry k() { call f; }", other, "%gridid"},
      {".entry k() { mov.u32 r, %envreg6; }", other, "%envreg6"},
      {".entry k() { clusterlaunchcontrol.try_cancel.async.b128 [a], [b]; }", other, "other blocks"},
      {".entry k() .blocksareclusters {}", other, "clusters"},
      {".global .texref t; .entry k() { tex.1d.v4.f32.s32 {a, b, c, d}, [t, {x}]; }", other, "texture"},
      {".entry k(.param .surfref s) {}", other, "surface"},
      {".entry k() { .global .u32 calls; }", other, "inside a function"},
      {".extern .const .u32 c[]; .entry k() { ld.const.u32 r, [c]; }", other, "unknown size"},
      {".const .u32 c; .entry k() { cvta.const.u64 r, c; st.u64 [p], r; }", other, "constant c"},
      {".const .u32 c; .entry k() { mov.u64 r, c; mov.b64 {a, b}, r; st.u32 [p], b; }", other, "constant c"},
      {".const .u32 c; .const .u64 p = c; .entry k() { ld.const.u64 r, [p]; }", other, "variables lie"},
      {".entry k() { isspacep.const p, r; }", other, "constants lie"},
      {".global .u32 g; .entry k() { mov.u64 r, g; g: ret; }", other, "two things"},
      {".global .u32 g<2>; .entry k() { mov.u64 r, g1; }", other, "range"},
      {".address_size 32 .entry k() {}", other, "64 bits"},
  };
  for (const auto& each : cases) {
    try {
      extract_kernel(each.text, "k");
      ADD_FAILURE() << each.text;
    } catch (const Unsliceable& error) {
      EXPECT_EQ(error.cause, each.cause) << each.text;
      EXPECT_PRED_FORMAT2(testing::IsSubstring, each.reason, error.what());
    }
  }
}

TEST(Extract, AHazardInAnotherKernelDoesNotMatter) {
  EXPECT_TRUE(extract_kernel(".entry e() { mov.u64 r, %gridid; } .entry k() { mov.u32 r, %envreg1; }", "k"));
}

TEST(Extract, FollowsALongChainOfCalls) {
  std::string text = ".global .u32 end; .func f0() { st.u32 [end], 1; }";
  for (int i = 1; i <= 3000; ++i)
    text += ".func f" + std::to_string(i) + "{call f" + std::to_string(i - 1) + ";}";
  EXPECT_EQ(extract_kernel(text + ".entry k() { call f3000; }", "k").value().globals, Strings{"end"});
}

TEST(Module, BadTextIsMalformed) {
  for (const char* text :
       {".entry k() {", ".entry k(", ".entry () {}", ".entry k() { ret }", "ret;", ".global .u32;",
        ".entry k() {} .entry k() {}", ".func f() .entry k() {}", ".entry k() { 1; }"}) {
    EXPECT_THROW(extract_kernel(text, "k"), Malformed) << text;
  }
  EXPECT_THROW(slice_kernel(".entry e() {}", "k", {1, 1, 1}), Malformed);
  EXPECT_THROW(limit_registers(".entry e() {}", "k", 32), Malformed);
}

TEST(Module, SizeAndNestingAreLimited) {
  const auto nested = [](size_t depth) {
    return ".entry k()" + std::string(depth, '{') + std::string(depth, '}');
  };
  EXPECT_TRUE(extract_kernel(nested(deepest_nesting), "k"));
  EXPECT_THROW(extract_kernel(nested(deepest_nesting + 1), "k"), Malformed);
  EXPECT_THROW(extract_kernel(std::string(largest_text + 1, ' '), "k"), Malformed);
}

std::string with_g_bound(const std::string& text) {
  return spaced(bind_globals(text, {{"g", 0x1000}, {"r5", 0x50}}));
}

TEST(BindGlobals, EachUseBecomesAnAddress) {
  EXPECT_EQ(with_g_bound(R"(
    .visible .global .u32 g[4] = {1, 2, 3, 4};
    .global .u32 kept;
    .const .u64 pointers[3] = {generic(g)+4, g, generic(kept)};
    .entry k() {
      mov.u64 a, g;
      again: @!p ld.global.u32 b, [g+8];
      cvta.global.u64 a, g+-0x10;
      cp.async.bulk [g+010], [kept], [g];
    })"),
            spaced(R"(
    .global .u32 kept;
    .const .u64 pointers[3] = {0x1000+4, 0x1000, generic(kept)};
    .entry k() {
      { .reg .b64 %unstick$0; mov.b64 %unstick$0, 0x1000; mov.u64 a, %unstick$0; }
      again: { .reg .b64 %unstick$0; mov.b64 %unstick$0, 0x1008; @!p ld.global.u32 b, [%unstick$0]; }
      { .reg .b64 %unstick$0; mov.b64 %unstick$0, 0xff0; cvta.global.u64 a, %unstick$0; }
      { .reg .b64 %unstick$0; mov.b64 %unstick$0, 0x1008; .reg .b64 %unstick$1; mov.b64 %unstick$1, 0x1000;
        cp.async.bulk [%unstick$0], [kept], [%unstick$1]; }
    })"));
}

TEST(BindGlobals, ALocalNameHidesAVariableUntilItsBlockEnds) {
  const std::string variables = ".global .u32 g, r5;";
  for (const char* hidden :
       {".func f(.reg .b64 g) { mov.u64 a, g; }", ".func (.reg .b64 g) f() { mov.u64 g, 1; }",
        ".func f() { .reg.b64 a, g; { mov.u64 a, g; } }", ".func f() { bra g; g: ret; }",
        ".func f() { .reg .b64 r<6>; { .reg .b64 r<2>; mov.u64 a, r5; } }"}) {
    EXPECT_EQ(with_g_bound(variables + hidden), spaced(hidden));
  }
  EXPECT_EQ(with_g_bound(variables + ".func f() { .reg .b64 r<5>; { .local .u32 r5; } mov.u64 a, r5; }"),
            spaced(".func f() { .reg .b64 r<5>; { .local .u32 r5; }"
                   "{ .reg .b64 %unstick$0; mov.b64 %unstick$0, 0x50; mov.u64 a, %unstick$0; } }"));
}

TEST(BindGlobals, RefusesFormsThatItDoesNotKnow) {
  for (const char* use : {"g[1]", "g.x", "g+2*4", "4+g", "g+r", "%unstick$0"}) {
    EXPECT_THROW(with_g_bound(std::string(".global .u32 g; .func f() { mov.u64 a, ") + use + "; }"),
                 Unsliceable)
        << use;
  }
  EXPECT_THROW(with_g_bound(".const .u32 g;"), Malformed);
}

/// The sliced text, with the kernel's arithmetic cut out; prologue_test.cpp runs that.
std::string sliced_without_arithmetic(std::string_view text) {
  std::string result = spaced(slice_kernel(text, "k", {1, 1, 1}));
  const std::string last = "mul.lo.u32 %unstick_nctaid_z , %unstick_nclusterid_z , 1 ;";
  const size_t end = result.find(last) + last.size();
  const size_t start = result.rfind(".reg .b32 %unstick_ctaid_x ", end);
  return result.replace(start, end - start, "ARITHMETIC");
}

TEST(Slice, ReadsGoToStandIns) {
  EXPECT_EQ(sliced_without_arithmetic(R"(
    .func unreached() { mov.u32 a, %ctaid.x; }
    .entry k(.param .u32 n /* ) */) {
      .pragma "%ctaid.x";
      again: mov.u32%r,%ctaid.x;
      mov.v4.u32 {a, b, c, d}, %nclusterid;
      mov.u16 h, %nctaid.y;
      mov.u32 a, %cluster_ctaid.x;
    })"),
            spaced(R"(
    .func unreached() { mov.u32 a, %ctaid.x; }
    .entry k(.param .u32 n, .param .align 4 .b8 unstick_slice[24]) {
      .pragma "%ctaid.x";
      ARITHMETIC
      .reg .b16 %unstick_nctaid16_x, %unstick_nctaid16_y, %unstick_nctaid16_z, %unstick_nctaid16_w;
      mov.b16 %unstick_nctaid16_w, 0;
      cvt.u16.u32 %unstick_nctaid16_x, %unstick_nctaid_x;
      cvt.u16.u32 %unstick_nctaid16_y, %unstick_nctaid_y;
      cvt.u16.u32 %unstick_nctaid16_z, %unstick_nctaid_z;
      again: mov.u32 %r, %unstick_ctaid_x;
      mov.v4.u32 {a, b, c, d},
        {%unstick_nclusterid_x, %unstick_nclusterid_y, %unstick_nclusterid_z, %unstick_nclusterid_w};
      mov.u16 h, %unstick_nctaid16_y;
      mov.u32 a, %cluster_ctaid.x;
    })"));
}

TEST(Slice, FunctionsReadFromSharedMemory) {
  EXPECT_EQ(sliced_without_arithmetic(".func f() { mov.u32 a, %nctaid.y; } .entry k { call f; }"), spaced(R"(
    .shared .align 16 .b8 unstick_place[16];
    .func f() {
      .reg .b32 %unstick_nctaid_x, %unstick_nctaid_y, %unstick_nctaid_z, %unstick_nctaid_w;
      mov.b32 %unstick_nctaid_w, 0;
      ld.shared.u32 %unstick_nctaid_x, [unstick_place+0];
      ld.shared.u32 %unstick_nctaid_y, [unstick_place+4];
      ld.shared.u32 %unstick_nctaid_z, [unstick_place+8];
      mov.u32 a, %unstick_nctaid_y;
    }
    .entry k(.param .align 4 .b8 unstick_slice[24]) {
      ARITHMETIC
      st.shared.u32 [unstick_place+0], %unstick_nctaid_x;
      st.shared.u32 [unstick_place+4], %unstick_nctaid_y;
      st.shared.u32 [unstick_place+8], %unstick_nctaid_z;
      call f;
    })"));
}

TEST(Slice, RefusesWhatItWouldGetWrong) {
  const std::string reader = ".func f() { mov.u32 a, %ctaid.x; }";
  for (const std::string& text : Strings{
           ".entry k() .reqnctapercluster 2 {}",
           ".entry k(.param .u32 unstick_slice) {}",
           ".entry k() { .reg .u32 %ctaid; }",
           reader + ".entry k() { call f; } .entry e() { call f; }",
           reader + ".entry k() { call f; mov.u32 a, %total_smem_size; }",
           reader + ".extern .shared .b8 s[]; .entry k() { call f; mov.u32 a, s; wgmma.fence.sync.aligned; }",
       }) {
    EXPECT_THROW(slice_kernel(text, "k", {1, 1, 1}), Unsliceable) << text;
  }
  EXPECT_NO_THROW(slice_kernel(".entry k() .reqnctapercluster 2 {}", "k", {2, 1, 1}));
}

TEST(LimitRegisters, TheLowerLimitHolds) {
  EXPECT_EQ(spaced(limit_registers(".entry e{} .entry k{}", "k", 64)),
            spaced(".entry e{} .entry k .maxnreg 64 {}"));
  const std::string_view own = ".entry k() .maxnreg 40 .maxntid 128, 1, 1 { ret; }";
  EXPECT_EQ(spaced(limit_registers(own, "k", 32)),
            spaced(".entry k() .maxntid 128, 1, 1 .maxnreg 32 { ret; }"));
  EXPECT_EQ(spaced(limit_registers(own, "k", 64)),
            spaced(".entry k() .maxntid 128, 1, 1 .maxnreg 40 { ret; }"));
  EXPECT_THROW(limit_registers(".entry k() { setmaxnreg.inc.sync.aligned.u32 232; }", "k", 64), Unsliceable);
}

}  // namespace
}  // namespace unstick::ptx
