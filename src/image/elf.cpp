#include "image/elf.hpp"

#include "support/bytes.hpp"

namespace unstick::ptx {

Elf::Elf(std::string_view bytes) : bytes_(bytes), allowance_(64 * bytes.size()) {
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64) throw Malformed("it is not 64-bit ELF");
  const auto first = read_at<Elf64_Shdr>(bytes, header.e_shoff);
  const size_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
  for (size_t i = 0; i < count; ++i)
    sections_.push_back(read_at<Elf64_Shdr>(bytes, header.e_shoff + i * sizeof first));
  names_ = contents(header.e_shstrndx != SHN_XINDEX ? header.e_shstrndx : first.sh_link);
}

const Elf64_Shdr& Elf::section(size_t index) const {
  if (index >= sections_.size()) throw Malformed("it names a section that it lacks");
  return sections_[index];
}

std::string_view Elf::contents(size_t index) const {
  return slice(bytes_, section(index).sh_offset, section(index).sh_size);
}

std::string_view Elf::name(size_t index) const { return charged(string_at(names_, section(index).sh_name)); }

size_t Elf::find(unsigned type) const {
  for (size_t i = 1; i < sections_.size(); ++i) {
    if (sections_[i].sh_type == type) return i;
  }
  return 0;
}

size_t Elf::find(std::string_view name) const {
  for (size_t i = 1; i < sections_.size(); ++i) {
    const std::string_view start = names_.substr(std::min<size_t>(sections_[i].sh_name, names_.size()));
    if (start.starts_with(name) && start.size() > name.size() && start[name.size()] == '\0') return i;
  }
  return 0;
}

std::vector<Elf::Symbol> Elf::symbols(size_t table) const {
  const std::string_view entries = contents(table);
  const std::string_view names = contents(section(table).sh_link);
  std::string_view wide_indexes;
  for (size_t i = 1; i < sections_.size(); ++i) {
    if (sections_[i].sh_type == SHT_SYMTAB_SHNDX && sections_[i].sh_link == table) wide_indexes = contents(i);
  }
  std::vector<Symbol> found;
  for (size_t i = 0; i < entries.size() / sizeof(Elf64_Sym); ++i) {
    const auto entry = read_at<Elf64_Sym>(entries, i * sizeof(Elf64_Sym));
    size_t home = entry.st_shndx < SHN_LORESERVE ? entry.st_shndx : 0;
    if (entry.st_shndx == SHN_XINDEX) home = read_at<Elf64_Word>(wide_indexes, i * sizeof(Elf64_Word));
    found.push_back({entry, charged(string_at(names, entry.st_name)), home});
  }
  return found;
}

std::vector<Elf64_Rela> Elf::relocations(size_t index) const {
  const unsigned type = section(index).sh_type;
  std::vector<Elf64_Rela> found;
  if (type != SHT_RELA && type != SHT_REL) return found;
  const std::string_view entries = charged(contents(index));
  const size_t step = type == SHT_RELA ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
  for (size_t offset = 0; offset < entries.size(); offset += step)
    std::memcpy(&found.emplace_back(), slice(entries, offset, step).data(), step);
  return found;
}

/// Names and sections may overlap, so a small file could otherwise take quadratic time and memory.
std::string_view Elf::charged(std::string_view part) const {
  if (part.size() > allowance_) throw Malformed("its names or sections overlap too much");
  allowance_ -= part.size();
  return part;
}

}  // namespace unstick::ptx
