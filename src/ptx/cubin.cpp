#include "ptx/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <set>
#include <utility>

#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

constexpr unsigned cuda_object = 13;  // The symbol type of a variable in relocatable code.
constexpr unsigned managed_flag = 4;  // In st_other.

class Elf {
 public:
  explicit Elf(std::string_view bytes) : bytes_(bytes), allowance_(64 * bytes.size()) {
    const auto header = read_at<Elf64_Ehdr>(bytes, 0);
    if (header.e_ident[EI_CLASS] != ELFCLASS64) throw Malformed("it is not 64-bit ELF");
    const auto first = read_at<Elf64_Shdr>(bytes, header.e_shoff);
    const size_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
    for (size_t i = 0; i < count; ++i) {
      sections_.push_back(read_at<Elf64_Shdr>(bytes, header.e_shoff + i * sizeof first));
    }
    names_ = contents(header.e_shstrndx != SHN_XINDEX ? header.e_shstrndx : first.sh_link);
  }

  size_t size() const { return sections_.size(); }

  const Elf64_Shdr& section(size_t index) const {
    if (index >= sections_.size()) throw Malformed("it names a section that it lacks");
    return sections_[index];
  }

  std::string_view contents(size_t index) const {
    return slice(bytes_, section(index).sh_offset, section(index).sh_size);
  }

  std::string_view name(size_t index) const { return charged(string_at(names_, section(index).sh_name)); }

  /// Names and sections may overlap, so a small file could otherwise take quadratic time and memory.
  std::string_view charged(std::string_view part) const {
    if (part.size() > allowance_) throw Malformed("its names or sections overlap too much");
    allowance_ -= part.size();
    return part;
  }

  /// The first section of this type, or 0.
  size_t find(unsigned type) const {
    for (size_t i = 1; i < size(); ++i) {
      if (sections_[i].sh_type == type) return i;
    }
    return 0;
  }

 private:
  std::string_view bytes_;
  mutable size_t allowance_;
  std::string_view names_;
  std::vector<Elf64_Shdr> sections_;
};

bool holds_variables(std::string_view section) {
  return section.starts_with(".nv.global") || section == ".nv.constant3";
}

/// The places in variables that the loader fills with an address, as (section, offset).
std::set<std::pair<size_t, size_t>> relocated_places(const Elf& elf) {
  std::set<std::pair<size_t, size_t>> places;
  for (size_t i = 0; i < elf.size(); ++i) {
    const Elf64_Shdr& section = elf.section(i);
    if (section.sh_type != SHT_RELA && section.sh_type != SHT_REL) continue;
    if (!holds_variables(elf.name(section.sh_info))) continue;
    const size_t step = section.sh_type == SHT_RELA ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
    const std::string_view entries = elf.charged(elf.contents(i));
    for (size_t offset = 0; offset < entries.size(); offset += step) {
      places.emplace(section.sh_info, read_at<Elf64_Rel>(entries, offset).r_offset);
    }
  }
  return places;
}

}  // namespace

CubinSymbols read_symbols(std::string_view cubin) {
  const Elf elf(cubin);
  const size_t table = elf.find(SHT_SYMTAB);
  if (table == 0) throw Malformed("it has no symbol table");
  const std::string_view symbols = elf.contents(table);
  const std::string_view names = elf.contents(elf.section(table).sh_link);
  const size_t wide_indexes = elf.find(SHT_SYMTAB_SHNDX);
  const auto relocated = relocated_places(elf);

  CubinSymbols found;
  for (size_t i = 0; i < symbols.size() / sizeof(Elf64_Sym); ++i) {
    const auto symbol = read_at<Elf64_Sym>(symbols, i * sizeof(Elf64_Sym));
    const std::string_view name = elf.charged(string_at(names, symbol.st_name));
    if (symbol.st_shndx == SHN_UNDEF) {
      found.uses_heap |= is_heap_call(name);
      continue;
    }
    const unsigned type = ELF64_ST_TYPE(symbol.st_info);
    if (type != STT_OBJECT && type != cuda_object) continue;
    if (symbol.st_shndx >= SHN_LORESERVE && symbol.st_shndx != SHN_XINDEX) continue;
    const size_t home = symbol.st_shndx == SHN_XINDEX
                            ? read_at<Elf64_Word>(elf.contents(wide_indexes), i * sizeof(Elf64_Word))
                            : symbol.st_shndx;
    const std::string_view section = elf.name(home);
    if (!holds_variables(section)) continue;

    found.variables.push_back({
        .name = std::string(name),
        .size = symbol.st_size,
        .constant = section == ".nv.constant3",
        .managed = (symbol.st_other & managed_flag) != 0,
        .initialised = section == ".nv.global.init",
        .holds_addresses = relocated.lower_bound({home, symbol.st_value}) !=
                           relocated.lower_bound({home, symbol.st_value + symbol.st_size}),
    });
  }
  return found;
}

}  // namespace unstick::ptx
