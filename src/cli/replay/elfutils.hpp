#pragma once

#include <dlfcn.h>
#include <elfutils/libdw.h>

#include <memory>
#include <string>
#include <vector>

#include "support/bytes.hpp"

/// libdw and the libelf that it brings, loaded on first use. Only a replay's line and thread need them, so
/// the command starts on a machine that has neither. Whatever can fail throws `Malformed`.
namespace unstick::cli::replay::elfutils {

inline void* find(const char* symbol) {
  static void* const library = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (function == nullptr)
    throw Malformed("reading a core dump needs libdw 0.186 or later, from the package libdw1");
  return function;
}

#define ELFUTILS(symbol) \
  (reinterpret_cast<decltype(&(symbol))>(::unstick::cli::replay::elfutils::find(#symbol)))

/// An ELF file in memory, which must outlive this.
class File {
 public:
  struct Section {
    Elf64_Shdr header;
    std::string_view contents;

    /// The start of one of a table's entries, which grow from one driver to the next.
    template <class Entry>
    Entry at(size_t index) const {
      if (index >= count<Entry>()) throw Malformed("a table of the core dump is cut short");
      return read_at<Entry>(contents, index * header.sh_entsize);
    }
    template <class Entry>
    size_t count() const {
      return header.sh_entsize >= sizeof(Entry) ? contents.size() / header.sh_entsize : 0;
    }
  };

  explicit File(std::string& bytes) {
    ELFUTILS(elf_version)(EV_CURRENT);
    elf_.reset(ELFUTILS(elf_memory)(bytes.data(), bytes.size()));
    size_t count = 0;
    if (!elf_ || ELFUTILS(elf_getshdrnum)(elf_.get(), &count) != 0)
      throw Malformed("the core dump is no ELF file");
    const auto [section_at, header_of] = std::pair(ELFUTILS(elf_getscn), ELFUTILS(elf64_getshdr));
    for (size_t i = 0; i < count; ++i) {
      const Elf64_Shdr* header = header_of(section_at(elf_.get(), i));
      if (header == nullptr) throw Malformed("the core dump is cut short");
      const auto own = load_unaligned<Elf64_Shdr>(header);
      const bool has_bytes = own.sh_offset <= bytes.size() && own.sh_size <= bytes.size() - own.sh_offset;
      sections_.push_back({own, has_bytes && i != 0 ? slice(bytes, own.sh_offset, own.sh_size) : ""});
    }
  }

  Elf* get() const { return elf_.get(); }
  const std::vector<Section>& sections() const { return sections_; }

  const Section& section(size_t index) const {
    if (index >= sections_.size()) throw Malformed("the core dump lacks a section");
    return sections_[index];
  }

 private:
  struct End {
    void operator()(Elf* elf) const { ELFUTILS(elf_end)(elf); }
  };

  std::unique_ptr<Elf, End> elf_;
  std::vector<Section> sections_;
};

}  // namespace unstick::cli::replay::elfutils
