#include "image/image.hpp"

#include <elf.h>
#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "image/elf.hpp"
#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

constexpr std::string_view wrapper_magic = "\xb1\x43\x62\x46";
constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";

struct Wrapper {
  uint32_t magic;
  uint32_t version;
  const void* fatbin;
  const void* const* linked;  // In version 2: null-terminated.
};

struct FatbinHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t body_size;
};

enum class Kind : uint16_t { ptx = 1, cubin = 2 };

struct EntryHeader {
  Kind kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t padded_size;
  uint32_t packed_size;
  uint32_t options_at;  // In the header: the offset and size of the options of ptxas.
  uint32_t code_version;
  uint32_t architecture;
  uint64_t unused1;
  uint64_t flags;
  uint64_t unused2;
  uint64_t unpacked_size;
};
static_assert(sizeof(EntryHeader) == 64);

constexpr uint64_t packed_with_lz4 = 0x2000;
constexpr uint64_t packed_with_zstd = 0x8000;
constexpr uint64_t for_one_architecture = 0x10'0000;  // As in sm_90a.
constexpr uint64_t for_one_family = 0x20'0000;        // As in sm_100f.

struct Target {
  unsigned architecture;
  std::string_view suffix;

  bool operator==(const Target&) const = default;
};

struct Entry {
  EntryHeader header;
  std::string_view payload;
  std::string_view whole_header;

  Target target() const {
    if ((header.flags & for_one_architecture) != 0) return {header.architecture, "a"};
    return {header.architecture, (header.flags & for_one_family) != 0 ? "f" : ""};
  }

  std::string name() const {
    return (header.kind == Kind::ptx ? "compute_" : "sm_") +
           std::to_string(header.architecture).append(target().suffix);
  }
};

// strncmp, because PTX text may be shorter than the magic number.
bool begins_with(const void* start, std::string_view magic) {
  return std::strncmp(static_cast<const char*>(start), magic.data(), magic.size()) == 0;
}

size_t cubin_size(const char* start) {
  const auto header = load_unaligned<Elf64_Ehdr>(start);
  const auto section = [&](size_t index) {
    return load_unaligned<Elf64_Shdr>(start + header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const size_t sections = header.e_shnum == 0 && header.e_shoff != 0 ? section(0).sh_size : header.e_shnum;
  // NVIDIA's tools put both tables after the sections' contents.
  return std::max(header.e_shoff + sections * sizeof(Elf64_Shdr),
                  header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
}

std::vector<Entry> entries_of(std::string_view fatbin) {
  const auto outer = read_at<FatbinHeader>(fatbin, 0);
  std::vector<Entry> entries;
  for (std::string_view rest = slice(fatbin, outer.header_size, outer.body_size); !rest.empty();) {
    const auto header = read_at<EntryHeader>(rest, 0);
    if (header.header_size < sizeof header) throw Malformed("an entry's header is too short");
    entries.push_back(
        {header, slice(rest, header.header_size, header.padded_size), rest.substr(0, header.header_size)});
    rest.remove_prefix(header.header_size + header.padded_size);
  }
  return entries;
}

/// Machine code for a Tegra runs on no desktop GPU, though their numbers are mixed.
bool is_tegra(unsigned architecture) {
  constexpr std::array tegras{53U, 62U, 72U, 87U, 88U, 101U};
  return std::find(tegras.begin(), tegras.end(), architecture) != tegras.end();
}

bool runs_on(const Entry& entry, unsigned architecture) {
  const Target target = entry.target();
  if (target.architecture == architecture) return true;
  if (target.architecture > architecture || target.suffix == "a") return false;
  if (entry.header.kind == Kind::ptx && target.suffix.empty()) return true;
  return target.architecture / 10 == architecture / 10 && !is_tegra(target.architecture);
}

/// The driver prefers an entry for the GPU's architecture alone, and then the newest that the GPU can run.
std::optional<Entry> best_entry(std::vector<Entry> entries, Kind kind, unsigned architecture) {
  std::erase_if(entries,
                [&](const Entry& each) { return each.header.kind != kind || !runs_on(each, architecture); });
  if (entries.empty()) return std::nullopt;
  const auto rank = [](const Entry& each) {
    return std::pair(each.header.architecture, each.target().suffix == "a");
  };
  const Entry& best = *std::max_element(entries.begin(), entries.end(),
                                        [&](const Entry& a, const Entry& b) { return rank(a) < rank(b); });
  for (const Entry& each : entries) {
    if (&each != &best && rank(each) == rank(best) && each.payload != best.payload)
      throw Malformed("the driver could choose either its " + best.name() + " or its " + each.name());
  }
  return best;
}

/// Checked first, so that a few bytes can't make us clear a gigabyte.
bool may_unpack_to(std::string_view packed, bool is_zstd, uint64_t size) {
  // At best, a byte of LZ4 stands for 255, and four of zstd for a block of 128 KiB.
  if (!is_zstd) return size <= 255 * packed.size();
  const auto stated = ZSTD_getFrameContentSize(packed.data(), packed.size());
  const bool is_one_frame = ZSTD_findFrameCompressedSize(packed.data(), packed.size()) == packed.size();
  if (stated == ZSTD_CONTENTSIZE_ERROR) return false;
  if (is_one_frame && stated != ZSTD_CONTENTSIZE_UNKNOWN && stated != size) return false;
  return size <= 32768 * packed.size();
}

std::optional<Entry> source_entry(std::string_view fatbin, unsigned architecture) {
  std::vector<Entry> entries = entries_of(fatbin);
  // PTX for another target than the cubin's may have been compiled from other code.
  if (const auto cubin = best_entry(entries, Kind::cubin, architecture))
    std::erase_if(entries, [&](const Entry& each) { return each.target() != cubin->target(); });
  return best_entry(std::move(entries), Kind::ptx, architecture);
}

std::string unpack(const Entry& entry) {
  const EntryHeader& header = entry.header;
  if ((header.flags & (packed_with_lz4 | packed_with_zstd)) == 0) return std::string(entry.payload);
  if (std::max<uint64_t>(header.unpacked_size, header.packed_size) > largest_unpacked_image) {
    throw Malformed("it is larger than 1 GiB");
  }
  const std::string_view packed = slice(entry.payload, 0, header.packed_size);
  const bool is_zstd = (header.flags & packed_with_zstd) != 0;
  if (!may_unpack_to(packed, is_zstd, header.unpacked_size))
    throw Malformed("it claims a size that it can't unpack to");
  std::string bytes(header.unpacked_size, '\0');
  const size_t size = is_zstd
                          ? ZSTD_decompress(bytes.data(), bytes.size(), packed.data(), packed.size())
                          : LZ4_decompress_safe(packed.data(), bytes.data(), static_cast<int>(packed.size()),
                                                static_cast<int>(bytes.size()));
  if (size != bytes.size()) throw Malformed("it does not decompress");
  return bytes;
}

/// With line tables, ptxas keeps its input, with a NUL for each line's end and without comments. Only LLVM's
/// PTX is taken, as Triton makes it, which opens with four such lines: nvcc may have given ptxas options that
/// matter.
std::optional<std::string> ptx_in_line_tables(std::string_view cubin) {
  const Elf elf(cubin);
  const size_t section = elf.find(".nv_debug_ptx_txt");
  std::string text(section != 0 ? elf.contents(section) : "");
  std::replace(text.begin(), text.end(), '\0', '\n');
  return text.starts_with("\n\n\n\n.version") ? std::optional(text) : std::nullopt;
}

}  // namespace

std::string_view image_at(const void* start) {
  const auto* bytes = static_cast<const char*>(start);
  if (begins_with(start, fatbin_magic)) {
    const auto header = load_unaligned<FatbinHeader>(start);
    return {bytes, header.header_size + header.body_size};
  }
  return {bytes, begins_with(start, ELFMAG) ? cubin_size(bytes) : std::strlen(bytes) + 1};
}

std::vector<std::string_view> unwrap(const void* start) {
  if (!begins_with(start, wrapper_magic)) return {};
  const auto wrapper = load_unaligned<Wrapper>(start);
  std::vector images{image_at(wrapper.fatbin)};
  if (wrapper.version == 2 && wrapper.linked != nullptr) {
    for (const void* const* part = wrapper.linked; *part != nullptr; ++part)
      images.push_back(image_at(*part));
  }
  return images;
}

std::vector<std::string> targets_of(std::string_view image) {
  std::vector<std::string> targets;
  if (!image.starts_with(fatbin_magic)) return targets;
  for (const Entry& each : entries_of(image)) {
    if (each.header.kind == Kind::ptx || each.header.kind == Kind::cubin) targets.push_back(each.name());
  }
  return targets;
}

std::optional<std::string> cubin_for(std::string_view image, unsigned architecture) {
  if (image.starts_with(ELFMAG)) return std::string(image);
  if (!image.starts_with(fatbin_magic)) return std::nullopt;
  const auto entry = best_entry(entries_of(image), Kind::cubin, architecture);
  return entry ? std::optional(unpack(*entry)) : std::nullopt;
}

std::optional<std::string> ptx_for(std::string_view image, unsigned architecture) {
  if (image.starts_with(ELFMAG)) return ptx_in_line_tables(image);
  if (!image.starts_with(fatbin_magic)) return std::string(image);
  const auto source = source_entry(image, architecture);
  return source ? std::optional(unpack(*source)) : std::nullopt;
}

std::string_view ptxas_options_for(std::string_view image, unsigned architecture) {
  const auto source = image.starts_with(fatbin_magic) ? source_entry(image, architecture) : std::nullopt;
  if (!source || source->header.options_at == 0) return {};
  const auto [offset, size] =
      read_at<std::array<uint32_t, 2>>(source->whole_header, source->header.options_at);
  return slice(source->whole_header, offset, size);
}

}  // namespace unstick::ptx
