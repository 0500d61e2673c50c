#include <elf.h>
#include <gtest/gtest.h>
#include <lz4.h>
#include <zstd.h>

#include <array>
#include <random>

#include "fuzz_target.hpp"
#include "image/cubin.hpp"
#include "image/image.hpp"
#include "support/bytes.hpp"
#include "support/files.hpp"

namespace unstick::ptx {
namespace {

enum Packing : uint64_t { raw = 0, lz4 = 0x2000, zstd = 0x8000 };

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// A fat binary with PTX for sm_90, which claims to unpack to `claimed` bytes.
std::string fat_binary(std::string text, Packing packing, uint64_t claimed) {
  std::string packed(2 * text.size() + 64, '\0');
  if (packing == lz4)
    packed.resize(LZ4_compress_default(text.data(), packed.data(), text.size(), packed.size()));
  if (packing == zstd)
    packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  if (packing == raw) packed = std::move(text);
  const uint64_t size = packed.size();
  const std::array<uint64_t, 10> headers{0x0010'0001'ba55ed50, 64 + size, 0x40'0101'0001, size, size,
                                         90ULL << 32,          0,         packing,        0,    claimed};
  return bytes_of(headers) + packed;
}

/// A cubin in which every one of the variables has this name.
std::string cubin_with(const std::string& name, size_t variables) {
  const std::string names = std::string("\0.nv.global\0", 12) + name + '\0';
  std::string symbols;
  for (size_t i = 0; i < variables; ++i) symbols += bytes_of(Elf64_Sym{12, STT_OBJECT, 0, 3, 8 * i, 8});
  const std::string relocation = bytes_of(Elf64_Rela{});
  const size_t start = sizeof(Elf64_Ehdr) + 5 * sizeof(Elf64_Shdr);
  const std::array<Elf64_Shdr, 5> sections{{
      {},
      {0, SHT_STRTAB, 0, 0, start, names.size(), 0, 0, 0, 0},
      {0, SHT_SYMTAB, 0, 0, start + names.size(), symbols.size(), 1, 0, 0, 0},
      {1, SHT_NOBITS, 0, 0, 0, 8 * variables, 0, 0, 0, 0},
      {0, SHT_RELA, 0, 0, start + names.size() + symbols.size(), relocation.size(), 2, 3, 0, 0},
  }};
  Elf64_Ehdr header{};
  std::memcpy(header.e_ident, ELFMAG "\2", 5);
  header.e_shoff = sizeof header;
  header.e_shnum = sections.size();
  header.e_shstrndx = 1;
  return bytes_of(header) + bytes_of(sections) + names + symbols + relocation;
}

std::string mutate(std::string bytes, std::mt19937& random) {
  const size_t at = random() % (random() % 4 == 0 ? 96 : bytes.size());  // Headers are at the start.
  const size_t length = random() % 24;
  switch (random() % 8) {
    case 0:
      return bytes.substr(0, at);
    case 1:
    case 2:
      return bytes.erase(at, length);
    case 3:
    case 4:
      return bytes.insert(at, bytes.substr(random() % bytes.size(), length));
    case 5:
      return bytes.insert(at, 1, "{}()[]<>;,:@%\"./+"[random() % 17]);
    default:
      bytes[at] = static_cast<char>(random());
      return bytes;
  }
}

/// How many of the mutants came through every pass.
int survivors(const std::string& seed, int rounds) {
  std::mt19937 random(1);
  int count = 0;
  for (int round = 0; round < rounds; ++round) {
    const std::string mutant = mutate(seed, random);
    const std::vector<char> exact(mutant.begin(), mutant.end());  // So that a sanitizer sees an overrun.
    EXPECT_NO_THROW(count += exercise({exact.data(), exact.size()})) << "round " << round;
  }
  return count;
}

TEST(Mutations, OfPtxAreRewrittenOrRefused) {
  const std::string seed = read_file(FIXTURES "/by_hand.ptx");
  ASSERT_TRUE(exercise(seed));
  const int count = survivors(seed, 60);
  EXPECT_GT(count, 0);
  EXPECT_LT(count, 60);
}

TEST(Mutations, OfImagesAreReadOrRefused) {
  const std::string text = ".global .u32 g; .entry k() { .reg .b32 r; mov.u32 r, %ctaid.x; st.u32 [g], r; }";
  for (const Packing packing : {raw, lz4, zstd}) {
    const std::string seed = fat_binary(text, packing, text.size());
    ASSERT_TRUE(exercise(seed));
    EXPECT_LT(survivors(seed, 150), 150);
  }
  const std::string cubin = cubin_with("g", 3);
  ASSERT_EQ(read_state(cubin).globals.size(), 3);
  EXPECT_EQ(survivors(cubin, 300), 0);
}

TEST(Bombs, AnImpossibleUnpackedSizeIsRefusedBeforeUnpacking) {
  for (const Packing packing : {lz4, zstd}) {
    try {
      ptx_for(fat_binary("short", packing, largest_unpacked_image), 90);
      ADD_FAILURE();
    } catch (const Malformed& error) {
      EXPECT_STREQ(error.what(), "it claims a size that it can't unpack to");
    }
  }
  const std::string zeros(1 << 22, '\0');
  for (const Packing packing : {lz4, zstd})
    EXPECT_TRUE(ptx_for(fat_binary(zeros, packing, zeros.size()), 90) == zeros);
}

TEST(Bombs, SymbolsThatAllShareOneLongNameAreRefused) {
  EXPECT_THROW(read_state(cubin_with(std::string(100'000, 'n'), 5000)), Malformed);
}

}  // namespace
}  // namespace unstick::ptx
