#include "cubin.hpp"

#include <elf.h>

#include <array>
#include <cstring>

#include "machine.hpp"

namespace sim {
namespace {

enum Section : Elf64_Section {
  none,
  strings,
  symbols,
  initialised,
  zeroed,
  bank,
  calls,
  code,
  section_count
};

constexpr size_t alignment = 16;

template <class T>
void append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
T read(const char* from, size_t index = 0) {
  T value;
  std::memcpy(&value, from + index * sizeof value, sizeof value);
  return value;
}

size_t padded(size_t size) { return (size + alignment - 1) / alignment * alignment; }

class Writer {
 public:
  Writer() {
    append(contents_[symbols], Elf64_Sym{});
    append(contents_[calls], std::array{0, -1});
  }

  void add_variable(const std::string& name, const Variable& variable) {
    const bool is_zero = variable.bytes.find_first_not_of('\0') == std::string::npos;
    const Section home = variable.is_constant ? bank : is_zero ? zeroed : initialised;
    contents_[home].resize(padded(contents_[home].size()));
    add_symbol(name, STT_OBJECT, home, contents_[home].size(), variable.bytes.size());
    contents_[home] += variable.bytes;
  }

  void add_entry(const std::string& name, const Entry& entry) {
    const int32_t caller = add_symbol(name, STT_FUNC, code, 0, 0);
    for (const std::string& each : entry.callees)
      append(contents_[calls], std::array{caller, add_symbol(each, STT_FUNC, none, 0, 0)});
  }

  std::string finish(std::string_view ptx) {
    contents_[code].assign(ptx).push_back('\0');
    constexpr std::array titles{"",           ".strtab",       ".symtab",       ".nv.global.init",
                                ".nv.global", ".nv.constant3", ".nv.callgraph", ".text"};
    constexpr std::array<unsigned, section_count> types{SHT_NULL,       SHT_STRTAB,  SHT_SYMTAB,
                                                        SHT_PROGBITS,   SHT_NOBITS,  SHT_PROGBITS,
                                                        SHT_LOPROC + 1, SHT_PROGBITS};
    std::array<Elf64_Shdr, section_count> sections{};
    for (size_t i = 1; i < section_count; ++i) sections[i].sh_name = add_name(titles[i]);
    std::string file(sizeof(Elf64_Ehdr), '\0');
    for (size_t i = 1; i < section_count; ++i) {
      sections[i].sh_type = types[i];
      sections[i].sh_offset = file.size();
      sections[i].sh_size = contents_[i].size();
      sections[i].sh_addralign = alignment;
      if (i != zeroed) file.append(contents_[i]).resize(padded(file.size()));
    }
    sections[symbols].sh_link = strings;
    Elf64_Ehdr header{};
    std::memcpy(header.e_ident, ELFMAG, SELFMAG);
    header.e_ident[EI_CLASS] = ELFCLASS64;
    header.e_shoff = file.size();
    header.e_shnum = section_count;
    header.e_shstrndx = strings;
    std::memcpy(file.data(), &header, sizeof header);
    append(file, sections);
    return file;
  }

 private:
  Elf64_Word add_name(const std::string& name) {
    contents_[strings].append(name).push_back('\0');
    return contents_[strings].size() - name.size() - 1;
  }

  int32_t add_symbol(const std::string& name, unsigned char type, Section home, size_t offset, size_t size) {
    append(contents_[symbols], Elf64_Sym{add_name(name), type, 0, home, offset, size});
    return static_cast<int32_t>(contents_[symbols].size() / sizeof(Elf64_Sym)) - 1;
  }

  std::array<std::string, section_count> contents_;
};

}  // namespace

std::string write_cubin(std::string_view ptx) {
  const Image image = read_image(std::string(ptx).c_str());
  Writer writer;
  for (const auto& [name, variable] : image.variables) writer.add_variable(name, variable);
  for (const auto& [name, entry] : image.entries) writer.add_entry(name, entry);
  return writer.finish(ptx);
}

Image read_cubin(const char* cubin) {
  const auto header = read<Elf64_Ehdr>(cubin);
  require(header.e_shnum == section_count, CUDA_ERROR_INVALID_IMAGE);
  const auto section = [&](size_t index) { return read<Elf64_Shdr>(cubin + header.e_shoff, index); };
  const auto start_of = [&](size_t index) { return cubin + section(index).sh_offset; };

  Image image = read_image(start_of(code));
  // The code knows a variable by its place in the table, which begins with them in order.
  auto in_code = image.variables.begin();
  std::map<std::string, Variable> added;
  for (size_t i = 1; i < section(symbols).sh_size / sizeof(Elf64_Sym); ++i) {
    const auto symbol = read<Elf64_Sym>(start_of(symbols), i);
    if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT) continue;
    const char* name = start_of(strings) + symbol.st_name;
    Variable& variable = in_code != image.variables.end() ? (in_code++)->second : added[name];
    if (symbol.st_shndx == SHN_UNDEF) {
      variable.imported_as = name;
    } else if (symbol.st_shndx != zeroed) {
      variable.bytes.assign(start_of(symbol.st_shndx) + symbol.st_value, symbol.st_size);
    }
  }
  image.variables.merge(added);
  return image;
}

}  // namespace sim
