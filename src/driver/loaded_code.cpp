#include "driver/loaded_code.hpp"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <span>

#include "image/elf.hpp"
#include "support/bytes.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::driver {
namespace {

/// A file stays mapped for good, so that the names in it do. Its tables are not indexed, since few questions
/// are asked of them and PyTorch's hold a million entries.
class SymbolFile {
 public:
  explicit SymbolFile(const std::string& path) {
    std::error_code unreadable;
    const size_t size = std::filesystem::file_size(path, unreadable);
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (bytes != MAP_FAILED) elf_.emplace(std::string_view(static_cast<const char*>(bytes), size));
  }

  /// The name of the first function that `matches`, which is given its entry and a way to get its name.
  template <class Matches>
  std::string_view function(const Matches& matches) const {
    const size_t table = !elf_                         ? 0
                         : elf_->find(SHT_SYMTAB) != 0 ? elf_->find(SHT_SYMTAB)
                                                       : elf_->find(SHT_DYNSYM);
    if (table == 0) return {};
    for (const Elf64_Sym& each : entries<Elf64_Sym>(table)) {
      const auto name = [&] { return name_of(each, table); };
      if (ELF64_ST_TYPE(each.st_info) == STT_FUNC && each.st_shndx != SHN_UNDEF && matches(each, name))
        return name();
    }
    return {};
  }

  std::string_view import(uint64_t offset) const {
    // The table for calls is the last, and much the shortest.
    for (size_t index = elf_ ? elf_->sections().size() : 0; index-- > 0;) {
      const Elf64_Shdr& section = elf_->section(index);
      if (section.sh_type != SHT_RELA || (section.sh_flags & SHF_ALLOC) == 0) continue;
      for (const Elf64_Rela& each : entries<Elf64_Rela>(index)) {
        if (each.r_offset != offset) continue;
        const size_t place = ELF64_R_SYM(each.r_info) * sizeof(Elf64_Sym);
        return name_of(read_at<Elf64_Sym>(elf_->contents(section.sh_link), place), section.sh_link);
      }
    }
    return {};
  }

  std::map<uint64_t, std::string_view> known;                           ///< Earlier answers, by offset,
  std::map<bool (*)(std::string_view), std::string_view> first_wanted;  ///< and by test.

 private:
  template <class Entry>
  std::span<const Entry> entries(size_t index) const {
    const std::string_view bytes = elf_ ? elf_->contents(index) : "";
    return {reinterpret_cast<const Entry*>(bytes.data()), bytes.size() / sizeof(Entry)};
  }

  std::string_view name_of(const Elf64_Sym& symbol, size_t table) const {
    return elf_ ? string_at(elf_->contents(elf_->section(table).sh_link), symbol.st_name) : "";
  }

  std::optional<ptx::Elf> elf_;
};

struct SymbolFiles {
  Mutex<LockKind::symbol_files> mutex;
  std::map<std::string, SymbolFile> by_path;
};

template <class Search>
std::string_view search(const std::string& path, const Search& in_file) {
  auto& files = immortal<SymbolFiles>();
  const std::lock_guard lock(files.mutex);
  try {
    return in_file(files.by_path.try_emplace(path, path).first->second);
  } catch (const Malformed&) {
    return {};  // The loader needs no sections, so a file may lack them.
  }
}

template <class Search>
std::string_view search_once(const std::string& path, uint64_t offset, const Search& in_file) {
  return search(path, [&](SymbolFile& file) {
    const auto known = file.known.find(offset);
    return known != file.known.end() ? known->second : file.known[offset] = in_file(file);
  });
}

}  // namespace

/// Another thread may have loaded the object, under a lock of the loader's that TSan can't see.
__attribute__((no_sanitize("thread"))) std::string path_of(const dl_phdr_info& object) {
  std::string path;
  for (const char* letter = object.dlpi_name; *letter != '\0'; ++letter) path += char{*letter};
  return path;
}

std::string_view LoadedObject::function_at(uint64_t address) const {
  const uint64_t offset = address - base;
  return search_once(path, offset, [&](const SymbolFile& file) {
    return file.function([&](const Elf64_Sym& each, auto) { return offset - each.st_value < each.st_size; });
  });
}

bool LoadedObject::has_function(bool (*is_wanted)(std::string_view)) const {
  const auto first_in = [&](SymbolFile& file) {
    const auto [known, is_new] = file.first_wanted.try_emplace(is_wanted);
    if (is_new) known->second = file.function([&](const Elf64_Sym&, auto name) { return is_wanted(name()); });
    return known->second;
  };
  return !search(path, first_in).empty();
}

std::string_view LoadedObject::import_at(uint64_t slot) const {
  return search_once(path, slot - base, [&](const SymbolFile& file) { return file.import(slot - base); });
}

LoadedCode::LoadedCode() {
  const auto add = [](dl_phdr_info* object, size_t, void* all) {
    const std::span headers(object->dlpi_phdr, object->dlpi_phnum);
    uint64_t dynamic_section = 0;
    for (const Elf64_Phdr& each : headers) {
      if (each.p_type == PT_DYNAMIC) dynamic_section = object->dlpi_addr + each.p_vaddr;
    }
    for (const Elf64_Phdr& each : headers) {
      if (each.p_type != PT_LOAD || (each.p_flags & PF_X) == 0) continue;
      static_cast<std::vector<LoadedObject>*>(all)->push_back(
          {path_of(*object),
           object->dlpi_addr,
           {object->dlpi_addr + each.p_vaddr, each.p_memsz},
           dynamic_section});
    }
    return 0;
  };
  dl_iterate_phdr(add, &objects_);
  std::error_code ignored;
  for (LoadedObject& each : objects_) {
    if (each.path.empty()) each.path = std::filesystem::read_symlink("/proc/self/exe", ignored);
  }
}

const LoadedObject* LoadedCode::at(uint64_t address) const {
  const auto found =
      std::find_if(objects_.begin(), objects_.end(), [&](auto& each) { return each.code.contains(address); });
  return found != objects_.end() ? &*found : nullptr;
}

bool any_caller(FunctionRef<bool(Caller)> is_wanted) {
  struct Search {
    FunctionRef<bool(Caller)> is_wanted;
    bool is_found = false;
  } search{is_wanted};
  const auto visit = [](_Unwind_Context* frame, void* opaque) {
    Search& own = *static_cast<Search*>(opaque);
    own.is_found = own.is_wanted({_Unwind_GetRegionStart(frame), _Unwind_GetIP(frame)});
    return own.is_found ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit, &search);
  return search.is_found;
}

bool is_called_by_loader() {
  static const Range loader = [] {
    const LoadedCode code;
    for (const LoadedObject& each : code.all()) {
      if (each.file_name() == "ld-linux-x86-64.so.2") return each.code;
    }
    return Range{};
  }();
  return any_caller([](Caller each) { return loader.contains(each.return_address); });
}

}  // namespace unstick::driver
