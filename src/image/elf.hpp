#pragma once

#include <elf.h>

#include <string_view>
#include <vector>

namespace unstick::ptx {

/// The tables of a cubin. An `Elf` holds a view of the bytes, and any member may throw `Malformed`.
class Elf {
 public:
  struct Symbol {
    Elf64_Sym entry;
    std::string_view name;
    size_t section;  ///< 0 if the symbol lies in no section.

    unsigned type() const { return ELF64_ST_TYPE(entry.st_info); }
  };

  explicit Elf(std::string_view bytes);

  const std::vector<Elf64_Shdr>& sections() const { return sections_; }
  const Elf64_Shdr& section(size_t index) const;
  std::string_view contents(size_t index) const;
  std::string_view name(size_t index) const;

  /// The first section of this type, or of this name; 0 if there is none.
  size_t find(unsigned type) const;
  size_t find(std::string_view name) const;

  std::vector<Symbol> symbols(size_t table) const;

  /// Empty for a section that holds no relocations. An entry without an addend is given 0.
  std::vector<Elf64_Rela> relocations(size_t index) const;

 private:
  std::string_view charged(std::string_view part) const;

  std::string_view bytes_;
  mutable size_t allowance_;
  std::string_view names_;
  std::vector<Elf64_Shdr> sections_;
};

}  // namespace unstick::ptx
