#include "cli/replay/source_lines.hpp"

#include <fmt/core.h>

#include "cli/replay/elfutils.hpp"

namespace unstick::cli::replay {
namespace {

using elfutils::File;

struct Symbol {
  std::string name;
  Elf64_Sym entry;
};

std::vector<Symbol> symbols_of(const File& file) {
  std::vector<Symbol> found;
  for (const File::Section& table : file.sections()) {
    for (size_t i = 0; table.header.sh_type == SHT_SYMTAB && i < table.count<Elf64_Sym>(); ++i) {
      const auto entry = table.at<Elf64_Sym>(i);
      found.push_back(
          {std::string(string_at(file.section(table.header.sh_link).contents, entry.st_name)), entry});
    }
  }
  return found;
}

/// Every function's rows start at 0 until they are relocated. This leaves the wanted function's there and
/// moves the others away. Its rows then come first, which matters: a row names the row of its inlined call by
/// counting within the function, and libdw counts within the table.
void move_other_functions_away(std::string& cubin, const std::string& function) {
  const File file(cubin);
  const std::vector<Symbol> symbols = symbols_of(file);
  size_t names = 0;
  ELFUTILS(elf_getshdrstrndx)(file.get(), &names);
  for (const File::Section& table : file.sections()) {
    if (table.header.sh_type != SHT_REL && table.header.sh_type != SHT_RELA) continue;
    const File::Section& target = file.section(table.header.sh_info);
    if (string_at(file.section(names).contents, target.header.sh_name) != ".debug_line") continue;
    for (size_t i = 0; i < table.count<Elf64_Rel>(); ++i) {
      const auto each = table.at<Elf64_Rel>(i);
      const uint64_t symbol = ELF64_R_SYM(each.r_info);
      if (symbols.at(symbol).name == function) continue;
      const uint64_t away = (symbol + 1) << 32U;
      const std::string_view word = slice(target.contents, each.r_offset, sizeof away);
      std::memcpy(&cubin[word.data() - cubin.data()], &away, sizeof away);
    }
  }
}

Lines lines_at(Dwarf_Lines* rows, Dwarf_Line* row) {
  constexpr size_t deepest = 64;
  Lines found;
  for (; row != nullptr && found.size() < deepest; row = ELFUTILS(dwarf_linecontext)(rows, row)) {
    int number = 0;
    const char* file = ELFUTILS(dwarf_linesrc)(row, nullptr, nullptr);
    if (file != nullptr && ELFUTILS(dwarf_lineno)(row, &number) == 0 && number > 0)
      found.push_back(fmt::format("{}:{}", file, number));
  }
  return found;
}

}  // namespace

std::vector<Function> functions_of(std::string cubin) {
  std::vector<Function> found;
  for (const auto& [name, entry] : symbols_of(File(cubin))) {
    // A name with a $ is of a device function that lies within a kernel's code, and within its rows.
    if (ELF64_ST_TYPE(entry.st_info) == STT_FUNC && !name.starts_with('$'))
      found.push_back({name, entry.st_value, entry.st_size});
  }
  return found;
}

std::map<uint64_t, Lines> line_table(std::string cubin, const std::string& function) {
  move_other_functions_away(cubin, function);
  const File file(cubin);
  const std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf(
      ELFUTILS(dwarf_begin_elf)(file.get(), DWARF_C_READ, nullptr), ELFUTILS(dwarf_end));
  std::map<uint64_t, Lines> found;
  Dwarf_CU* unit = nullptr;
  Dwarf_Lines* rows = nullptr;
  size_t count = 0;
  for (Dwarf_Off next = 0; dwarf && ELFUTILS(dwarf_next_lines)(dwarf.get(), next, &next, &unit, nullptr,
                                                               nullptr, &rows, &count) == 0;) {
    for (size_t i = 0; i < count; ++i) {
      Dwarf_Line* row = ELFUTILS(dwarf_onesrcline)(rows, i);
      Dwarf_Addr offset = 0;
      bool is_end = false;
      ELFUTILS(dwarf_lineaddr)(row, &offset);
      ELFUTILS(dwarf_lineendsequence)(row, &is_end);
      if (offset >> 32U != 0) break;
      // Of several rows at one offset, the last is the innermost.
      found[offset] = is_end ? Lines() : lines_at(rows, row);
    }
  }
  return found;
}

}  // namespace unstick::cli::replay
