#include "driver/imports.hpp"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "driver/errors.hpp"
#include "support/function_ref.hpp"

namespace unstick::driver {
namespace {

uint64_t dynamic_entry(const Elf64_Dyn* section, Elf64_Sxword tag) {
  for (const Elf64_Dyn* each = section; each->d_tag != DT_NULL; ++each) {
    if (each->d_tag == tag) return each->d_un.d_val;
  }
  return 0;
}

std::span<const Elf64_Rela> relocations(const Elf64_Dyn* section, Elf64_Sxword start, Elf64_Sxword size) {
  return {as_pointer<const Elf64_Rela*>(dynamic_entry(section, start)),
          dynamic_entry(section, size) / sizeof(Elf64_Rela)};
}

void for_each_slot(const Elf64_Dyn* section,
                   FunctionRef<void(std::string_view name, uint64_t offset)> visit) {
  const auto* symbols = as_pointer<const Elf64_Sym*>(dynamic_entry(section, DT_SYMTAB));
  const auto* names = as_pointer<const char*>(dynamic_entry(section, DT_STRTAB));
  const auto calls = relocations(section, DT_JMPREL, DT_PLTRELSZ);
  const auto data = relocations(section, DT_RELA, DT_RELASZ).subspan(dynamic_entry(section, DT_RELACOUNT));
  for (const auto& table : {calls, data}) {
    for (const Elf64_Rela& each : table) {
      const auto type = ELF64_R_TYPE(each.r_info);
      if (type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64)
        visit(names + symbols[ELF64_R_SYM(each.r_info)].st_name, each.r_offset);
    }
  }
}

void fill(uint64_t slot, void* function) {
  const auto page = static_cast<uint64_t>(getpagesize());
  if (mprotect(as_pointer(slot / page * page), page, PROT_READ | PROT_WRITE) != 0)
    throw Failure(CUDA_ERROR_OPERATING_SYSTEM, "can't redirect one of a library's imports");
  std::atomic_ref(*as_pointer<void**>(slot)).store(function);
}

}  // namespace

size_t rebind(void* library, std::span<const Import> imports) {
  const auto* map = static_cast<const link_map*>(library);
  return rebind(map->l_addr, address_of(map->l_ld), imports);
}

size_t rebind(uint64_t base, uint64_t dynamic_section, std::span<const Import> imports) {
  size_t filled = 0;
  for_each_slot(as_pointer<const Elf64_Dyn*>(dynamic_section), [&](std::string_view name, uint64_t offset) {
    const auto found =
        std::find_if(imports.begin(), imports.end(), [&](auto& one) { return one.name == name; });
    if (found == imports.end()) return;
    fill(base + offset, found->replacement);
    ++filled;
  });
  return filled;
}

std::set<std::string_view> imported_names(void* library, bool (*is_wanted)(std::string_view)) {
  std::set<std::string_view> names;
  for_each_slot(static_cast<const link_map*>(library)->l_ld, [&](std::string_view name, uint64_t) {
    if (is_wanted(name)) names.insert(name);
  });
  return names;
}

}  // namespace unstick::driver
