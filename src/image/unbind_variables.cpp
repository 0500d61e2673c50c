#include "image/unbind_variables.hpp"

#include <map>

#include "image/cubin.hpp"
#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

/// New contents, by section.
using Replacements = std::map<size_t, std::string>;

template <class T>
void append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string& replacement_of(const Elf& elf, size_t section, Replacements& replacements) {
  return replacements.try_emplace(section, elf.contents(section)).first->second;
}

Elf64_Word add_name(std::string& names, const std::string& name) {
  const size_t offset = names.size();
  names.append(name).push_back('\0');
  return offset;
}

void unbind_table(const Elf& elf, const Block& block, size_t table, size_t initialised,
                  Replacements& replacements) {
  std::string& names = replacement_of(elf, elf.section(table).sh_link, replacements);
  std::string entries;
  for (const Elf::Symbol& each : elf.symbols(table)) {
    Elf64_Sym entry = each.entry;
    // Local names may repeat in a linked cubin, so each variable is asked for by its offset.
    if (const std::optional<size_t> offset = block.offset_of(each)) {
      entry.st_name = add_name(names, import_name(*offset));
      entry.st_info = ELF64_ST_INFO(STB_GLOBAL, each.type());
      entry.st_shndx = SHN_UNDEF;
      entry.st_value = 0;
    }
    append(entries, entry);
  }
  if (initialised != 0) {
    append(entries,
           Elf64_Sym{add_name(names, initial_values), ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT), 0,
                     static_cast<Elf64_Section>(initialised < SHN_LORESERVE ? initialised : SHN_XINDEX), 0,
                     block.initialised_size});
    for (size_t i = 1; i < elf.sections().size(); ++i) {
      if (elf.section(i).sh_type == SHT_SYMTAB_SHNDX && elf.section(i).sh_link == table)
        append(replacement_of(elf, i, replacements), static_cast<Elf64_Word>(initialised));
    }
  }
  replacements[table] = std::move(entries);
}

/// Returns the offset at which `part` now lies.
size_t append_aligned(std::string& file, std::string_view part) {
  file.resize(round_up(file.size(), sizeof(uint64_t)));
  file.append(part);
  return file.size() - part.size();
}

}  // namespace

std::string import_name(size_t offset) { return "unstick_at_" + std::to_string(offset); }

std::string unbind_variables(std::string cubin) {
  const Elf elf(cubin);
  const Block block(elf);
  Replacements replacements;
  unbind_table(elf, block, elf.find(SHT_SYMTAB), block.initialised, replacements);
  if (const size_t twin = elf.find(".nv.merc.symtab"); twin != 0)
    unbind_table(elf, block, twin, block.initialised_twin, replacements);

  auto header = read_at<Elf64_Ehdr>(cubin, 0);
  const std::string segments(slice(cubin, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)));
  std::vector<Elf64_Shdr> sections = elf.sections();
  if (block.zeroed != 0) sections[block.zeroed].sh_size = 0;
  for (const auto& [index, contents] : replacements) {
    sections[index].sh_offset = append_aligned(cubin, contents);
    sections[index].sh_size = contents.size();
  }
  // The tables of headers come last, since the driver takes a cubin's length from them.
  header.e_shoff = append_aligned(
      cubin, {reinterpret_cast<const char*>(sections.data()), sections.size() * sizeof(Elf64_Shdr)});
  if (!segments.empty()) header.e_phoff = append_aligned(cubin, segments);
  std::memcpy(cubin.data(), &header, sizeof header);
  return cubin;
}

}  // namespace unstick::ptx
