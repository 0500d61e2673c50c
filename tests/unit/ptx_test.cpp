#include <gtest/gtest.h>

#include <array>
#include <random>

#include "ptx/image.hpp"
#include "ptx/module_facts.hpp"
#include "support/bytes.hpp"
#include "support/files.hpp"

namespace unstick::ptx {
namespace {

constexpr std::array fat_binaries{"raw.fatbin", "lz4.fatbin", "zstd.fatbin"};
constexpr std::array cubins{"sm_80.cubin", "sm_120.cubin", "relocatable.cubin"};

std::string sample(const std::string& name) {
  std::string bytes = read_file(SAMPLES "/" + name);
  if (bytes.empty()) throw std::runtime_error("no sample " + name);
  return bytes;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

TEST(Image, EveryPackingHoldsTheSameCode) {
  const std::string raw = sample("raw.fatbin");
  const std::string text = ptx_for(raw, 80).value();
  const std::string cubin = cubin_for(raw, 80).value();
  EXPECT_TRUE(contains(text, ".entry counts_atomically("));
  EXPECT_TRUE(cubin.starts_with("\177ELF"));
  for (const char* name : {"lz4.fatbin", "zstd.fatbin"}) {
    SCOPED_TRACE(name);
    const std::string packed = sample(name);
    EXPECT_LT(packed.size(), raw.size() / 2);
    EXPECT_EQ(contains(packed, "\x28\xb5\x2f\xfd"), name == std::string_view("zstd.fatbin"));
    // Only a raw entry is padded.
    EXPECT_STREQ(ptx_for(packed, 80).value().c_str(), text.c_str());
    EXPECT_EQ(image_at(cubin_for(packed, 80).value().data()), image_at(cubin.data()));
  }
}

TEST(Image, LengthIsReadFromTheImage) {
  for (const auto& names : {fat_binaries, cubins}) {
    for (const char* name : names) {
      const std::string image = sample(name);
      EXPECT_EQ(image_at((image + "what follows").data()).size(), image.size()) << name;
    }
  }
  EXPECT_EQ(image_at(".version 8.0").size(), sizeof ".version 8.0");
  EXPECT_EQ(image_at("").size(), 1);
}

TEST(Image, CodeIsChosenAsTheDriverWould) {
  const std::string image = sample("zstd.fatbin");
  EXPECT_FALSE(cubin_for(image, 75));
  EXPECT_FALSE(ptx_for(image, 75));
  EXPECT_TRUE(cubin_for(image, 89));
  EXPECT_TRUE(ptx_for(image, 89));
  EXPECT_FALSE(cubin_for(image, 90));
  EXPECT_TRUE(ptx_for(image, 90));
  EXPECT_FALSE(ptx_for(sample("sass_only.fatbin"), 80));
  EXPECT_FALSE(ptx_for(sample("sm_80.cubin"), 80));
  EXPECT_FALSE(cubin_for(sample("sample.ptx"), 80));
}

TEST(Image, OlderPtxDoesNotSpeakForANewerCubin) {
  const std::string image = sample("sm_90_and_older_ptx.fatbin");
  EXPECT_TRUE(cubin_for(image, 90));
  EXPECT_FALSE(ptx_for(image, 90));
  EXPECT_TRUE(ptx_for(image, 100));
}

/// The name of the kernel of targets.cu in this code.
std::string target_in(const std::optional<std::string>& code) {
  if (!code) return "none";
  for (const std::string_view kind : {"specific_", "family_", "plain_"}) {
    if (const size_t start = code->find(kind); start != std::string::npos)
      return code->substr(start, code->find_first_not_of("0123456789", start + kind.size()) - start);
  }
  return "unknown";
}

TEST(Image, CodeForOneArchitectureRunsOnlyThere) {
  const std::string image = sample("specific.fatbin");
  EXPECT_EQ(targets_of(image), (std::vector<std::string>{"compute_90", "sm_90a", "compute_90a"}));
  EXPECT_EQ(target_in(cubin_for(image, 90)), "specific_900");
  EXPECT_EQ(target_in(ptx_for(image, 90)), "specific_900");
  EXPECT_EQ(target_in(cubin_for(image, 91)), "none");
  EXPECT_EQ(target_in(ptx_for(image, 100)), "plain_900");
}

TEST(Image, CodeForAFamilyRunsOnlyInIt) {
  const std::string image = sample("family.fatbin");
  EXPECT_EQ(targets_of(image), (std::vector<std::string>{"compute_100", "sm_100f", "compute_100f"}));
  for (const unsigned architecture : {100, 103}) {
    EXPECT_EQ(target_in(cubin_for(image, architecture)), "family_1000");
    EXPECT_EQ(target_in(ptx_for(image, architecture)), "family_1000");
  }
  EXPECT_EQ(target_in(cubin_for(image, 120)), "none");
  EXPECT_EQ(target_in(ptx_for(image, 120)), "plain_1000");
}

TEST(Image, TheMostSpecificCubinIsChosenAndNoOtherTargetSpeaksForIt) {
  const std::string image = sample("mixed.fatbin");
  EXPECT_EQ(target_in(cubin_for(image, 89)), "plain_860");
  EXPECT_EQ(target_in(cubin_for(image, 90)), "specific_900");
  EXPECT_EQ(target_in(ptx_for(image, 90)), "none");
  EXPECT_EQ(target_in(cubin_for(image, 100)), "specific_1000");
  EXPECT_EQ(target_in(cubin_for(image, 103)), "family_1000");
  EXPECT_EQ(target_in(cubin_for(image, 121)), "plain_1200");
}

TEST(Image, ATieIsNotGuessedAt) {
  const std::string image = sample("tied.fatbin");
  EXPECT_THROW(ptx_for(image, 100), Malformed);
  EXPECT_EQ(target_in(ptx_for(image, 120)), "plain_1000");
}

TEST(Image, DescriptorLeadsToItsFatBinaries) {
  const std::string whole = sample("raw.fatbin");
  const std::string part = sample("zstd.fatbin");
  const std::array<const void*, 2> linked{part.data(), nullptr};
  struct {
    uint32_t magic, version;
    const void *fatbin, *linked;
  } descriptor{0x466243b1, 2, whole.data(), linked.data()};
  EXPECT_EQ(unwrap(&descriptor), (std::vector<std::string_view>{whole, part}));
  descriptor.version = 1;
  EXPECT_EQ(unwrap(&descriptor), std::vector<std::string_view>{whole});
  EXPECT_TRUE(unwrap(whole.data()).empty());
}

/// Such as "12 constant initialised".
std::string describe(const Variable* variable) {
  if (variable == nullptr) return "missing";
  return std::to_string(variable->size) + (variable->constant ? " constant" : "") +
         (variable->managed ? " managed" : "") + (variable->initialised ? " initialised" : "") +
         (variable->holds_addresses ? " addresses" : "");
}

TEST(Variables, AreTheSameInPtxAndInEveryCubin) {
  for (const char* name : {"sample.ptx", cubins[0], cubins[1], cubins[2]}) {
    SCOPED_TRACE(name);
    const std::string image = sample(name);
    const ModuleFacts facts({image}, 80);
    EXPECT_EQ(describe(facts.variable("counter")), "4");
    EXPECT_EQ(describe(facts.variable("histogram")), "64");
    EXPECT_EQ(describe(facts.variable("table")), "16 initialised");
    EXPECT_EQ(describe(facts.variable("weights")), "32 constant");
    EXPECT_EQ(describe(facts.variable("shared_with_host")), "4 managed");
    EXPECT_EQ(describe(facts.variable("pointer")), "8 initialised addresses");
    EXPECT_EQ(describe(facts.variable("counts")), "missing");
  }
}

TEST(Variables, AreReadFromPtxAsPeopleWriteIt) {
  const ModuleFacts facts({R"(
    .version 8.0 // .global .u32 in_a_comment;
    .file 1 "/src/.global x;"
    .extern .global .u32 elsewhere;
    .global .u16 first, second[2][3] = {{1, 2, 3}, {4, 5, 6}}; /* .entry */
    .global .b8 hexadecimal[0x10];
    .global .u32 unsized[] = {1, 2, 3};
    .global .u32 rows[][2] = {{1, 2}, {3, 4}, {5, 6}};
    .const .align 16 .v4 .f32 vector;)"},
                          80);
  EXPECT_EQ(facts.variables().size(), 6);
  EXPECT_EQ(describe(facts.variable("first")), "2");
  EXPECT_EQ(describe(facts.variable("second")), "12 initialised");
  EXPECT_EQ(describe(facts.variable("hexadecimal")), "16");
  EXPECT_EQ(describe(facts.variable("unsized")), "12 initialised");
  EXPECT_EQ(describe(facts.variable("rows")), "24 initialised");
  EXPECT_EQ(describe(facts.variable("vector")), "16 constant");
}

/// The sample as a cubin with its PTX, and as PTX alone.
class Kernel : public testing::TestWithParam<const char*> {
 protected:
  std::string image_ = sample(GetParam());
  ModuleFacts facts_{{image_}, 80};
};

INSTANTIATE_TEST_SUITE_P(Sample, Kernel, testing::Values("zstd.fatbin", "sample.ptx"));

TEST_P(Kernel, ThatOnlyReadsTheModuleLeavesNothing) {
  for (const char* kernel : {"copies", "reads_tables", "writes_through_buffer", "prints", "asserts",
                             "takes_sine", "passes_tag", "increments_argument"}) {
    SCOPED_TRACE(kernel);
    const Effects effects = facts_.effects_of(kernel);
    EXPECT_EQ(effects.written, Names{});
    EXPECT_EQ(effects.stored, Names{});
    EXPECT_FALSE(effects.uses_heap);
    EXPECT_FALSE(effects.guessed);
  }
}

TEST_P(Kernel, WritesOnlyTheVariablesThatItsAddressesComeFrom) {
  const std::map<std::string, Names> expected{
      {"counts", {"counter"}},
      {"counts_atomically", {"histogram"}},
      {"counts_either", {"counter", "histogram"}},
      {"counts_in_static", {"_ZZ16counts_in_staticE5calls"}},
      {"counts_in_assembly", {"counter"}},
      {"writes_in_callee", {"total"}},
      {"writes_by_argument", {"counter"}},
      {"writes_by_result", {"histogram"}},
      {"gives_address_away", {"counter"}},
  };
  for (const auto& [kernel, written] : expected)
    EXPECT_EQ(facts_.effects_of(kernel).written, written) << kernel;
}

TEST_P(Kernel, MayWriteWhatAnInitialisedPointerOrAnIndirectCallReaches) {
  EXPECT_TRUE(facts_.effects_of("writes_by_pointer").written.contains("behind_pointer"));
  EXPECT_TRUE(facts_.effects_of("calls_function").written.contains("total"));
}

TEST_P(Kernel, UsesTheHeapToAllocateOrToFree) {
  EXPECT_TRUE(facts_.effects_of("allocates").uses_heap);
  EXPECT_TRUE(facts_.effects_of("deletes").uses_heap);
}

TEST_P(Kernel, StoresTheAddressesOfVirtualTablesAndFunctions) {
  EXPECT_EQ(facts_.effects_of("constructs").stored, Names{"_ZTV5Shape"});
  EXPECT_EQ(facts_.effects_of("constructs").written, Names{});
  EXPECT_EQ(facts_.effects_of("stores_function").stored, Names{"_Z12add_to_totald"});
  EXPECT_EQ(facts_.effects_of("calls_virtual").stored, Names{});
}

TEST_P(Kernel, WritesThroughSomeParametersOnly) {
  for (const char* kernel : {"copies", "fills_span", "increments_argument"}) {
    EXPECT_FALSE(facts_.may_write_through(kernel, 0)) << kernel;
    EXPECT_TRUE(facts_.may_write_through(kernel, 1)) << kernel;
  }
}

TEST(ModuleFacts, WithoutPtxEveryVariableOfTheProgramsOwnMayBeWritten) {
  const Names own{"_ZZ16counts_in_staticE5calls",
                  "behind_pointer",
                  "buffer",
                  "counter",
                  "histogram",
                  "pointer",
                  "shared_with_host",
                  "table",
                  "total"};
  for (const char* name : {"sass_only.fatbin", cubins[0], cubins[1], cubins[2]}) {
    SCOPED_TRACE(name);
    const std::string image = sample(name);
    ModuleFacts facts({image}, 80);
    const Effects effects = facts.effects_of("copies");
    EXPECT_TRUE(effects.guessed);
    EXPECT_EQ(effects.written, own);
    EXPECT_EQ(effects.stored, Names{"_ZTV5Shape"});
    EXPECT_TRUE(effects.uses_heap);
    EXPECT_TRUE(facts.may_write_through("copies", 0));
  }
}

TEST(ModuleFacts, CallsAreFollowedIntoLinkedImages) {
  const std::string_view caller =
      ".global .u32 mine; .extern .func helper(); .entry k() { call helper; ret; }";
  const std::string_view callee = ".global .u32 theirs; .func helper() { st.global.u32 [theirs], 1; ret; }";
  EXPECT_EQ(ModuleFacts({caller, callee}, 80).effects_of("k").written, Names{"theirs"});
  EXPECT_EQ(ModuleFacts({caller}, 80).effects_of("k").written, Names{"mine"});
}

TEST(ModuleFacts, AModuleMayBeEmpty) {
  EXPECT_TRUE(ModuleFacts({".version 9.0\n.target sm_75\n.address_size 64\n"}, 80).variables().empty());
}

TEST(ModuleFacts, AnImageWithNoCodeForTheGpuIsMalformed) {
  const std::string image = sample("sass_only.fatbin");
  EXPECT_THROW(ModuleFacts({image}, 90), Malformed);
}

/// Any other exception fails the test. The copy is exact in size, so that a sanitizer sees an overrun.
bool is_malformed(const std::vector<char>& image) {
  try {
    ModuleFacts({{image.data(), image.size()}}, 80).effects_of("calls_function");
    return false;
  } catch (const Malformed&) {
    return true;
  }
}

TEST(ModuleFacts, ADamagedImageIsReadOrMalformed) {
  std::mt19937 random(1);
  for (const char* name : {"sample.ptx", cubins[0], fat_binaries[0], fat_binaries[1], fat_binaries[2]}) {
    const std::string whole = sample(name);
    int refused = 0;
    for (int round = 0; round < 90; ++round) {
      std::vector<char> image(whole.begin(), whole.end());
      if (round % 3 == 0) {
        image.resize(random() % image.size());
        image.shrink_to_fit();
      } else {
        // The headers, where damage matters most, are at the start.
        const size_t reach = round % 3 == 1 ? 160 : image.size();
        for (size_t i = 0; i < 2 + reach / 1000; ++i) image[random() % reach] = static_cast<char>(random());
      }
      refused += static_cast<int>(is_malformed(image));
    }
    EXPECT_GT(refused, 0) << name;
  }
}

}  // namespace
}  // namespace unstick::ptx
