#include "driver/export_tables.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <set>

#include "driver/errors.hpp"
#include "driver/instance.hpp"
#include "support/bytes.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::driver {
namespace {

using Kind = PrivateFunction::Kind;

// Tables go by the first four bytes of their id.
constexpr uint32_t context_storage = 0xc693336e;

// The runtime proves to itself that it is talking to NVIDIA's driver through this table. The table is left
// exactly as it is.
constexpr uint32_t validity_check = 0xd4082055;

// The cache of compiled code, which NVRTC shares with the driver. The cache needs no context, and a compiler
// holds its keys from call to call, so the cache stays with the first instance.
constexpr uint32_t compiler_cache = 0xda9151d3;

struct Observed {
  uint32_t table;
  size_t index;
  Kind kind;
};

constexpr std::array observed{
    Observed{context_storage, 0, Kind::storage_put}, Observed{context_storage, 1, Kind::storage_remove},
    Observed{context_storage, 2, Kind::storage_get}, Observed{0x6bd5fb6c, 2, Kind::gives_primary},
    Observed{0x42d85a81, 2, Kind::gives_context},    Observed{0x21318c60, 4, Kind::takes_context},
    Observed{0x263e8860, 2, Kind::takes_context},    Observed{0x263e8860, 3, Kind::no_handles},
    Observed{0xa094798c, 2, Kind::no_handles},       Observed{0xa094798c, 6, Kind::no_handles},
    Observed{0xf8cff951, 1, Kind::no_handles},       Observed{0x1734dc26, 4, Kind::no_handles},
    Observed{0x1734dc26, 13, Kind::no_handles},      Observed{0x69a28e9f, 19, Kind::no_handles},
    Observed{0x69a28e9f, 21, Kind::no_handles},      Observed{0x69a28e9f, 24, Kind::no_handles},
    Observed{0x69a28e9f, 25, Kind::no_handles},      Observed{0x6e163fbe, 7, Kind::stateless},
    Observed{0x21318c60, 39, Kind::stateless},       Observed{0x21318c60, 51, Kind::stateless},
};

struct Redirected {
  Mutex<LockKind::export_tables> mutex;
  std::set<const void*> tables;
  std::atomic<uintptr_t> storage_put = 0;
};

Kind kind_of(uint32_t table, size_t index) {
  for (const Observed& each : observed) {
    if (each.table == table && each.index == index) return each.kind;
  }
  return Kind::unknown;
}

/// Most tables begin with their size in bytes. The others end where the functions do.
size_t count_entries(uint32_t table, const uintptr_t* entries) {
  constexpr size_t most = 8192;
  if (table == context_storage) return 3;
  if (entries[0] <= most * sizeof(uintptr_t)) return entries[0] / sizeof(uintptr_t);
  size_t count = 0;
  while (count < most && first().has_code_at(entries[count])) ++count;
  return count;
}

// The pages stay writable: some tables share theirs with data that the driver writes.
void make_writable(const uintptr_t* entries, size_t count) {
  const uintptr_t begin = address_of(entries) & -static_cast<uintptr_t>(getpagesize());
  if (mprotect(as_pointer(begin), address_of(entries + count) - begin, PROT_READ | PROT_WRITE) != 0) {
    throw Failure(CUDA_ERROR_OPERATING_SYSTEM, "can't redirect one of the driver's export tables");
  }
}

}  // namespace

void redirect_table(const void* table, const CUuuid& id,
                    FunctionRef<uintptr_t(PrivateFunction)> replacement) {
  const uint32_t name = __builtin_bswap32(load_unaligned<uint32_t>(id.bytes));
  auto& redirected = immortal<Redirected>();
  const std::lock_guard lock(redirected.mutex);
  if (name == validity_check) {
    current().is_pinned = true;
    return;
  }
  if (name == compiler_cache || !redirected.tables.insert(table).second) return;

  auto* entries = static_cast<uintptr_t*>(const_cast<void*>(table));
  const size_t count = count_entries(name, entries);
  make_writable(entries, count);
  for (size_t i = 0; i < count; ++i) {
    if (!first().has_code_at(entries[i])) continue;
    const PrivateFunction function{kind_of(name, i), entries[i] - first().base()};
    if (function.kind == Kind::storage_put) redirected.storage_put = function.offset;
    entries[i] = replacement(function);
  }
}

CUresult put_in_storage(CUcontext context, void* key, void* value, StorageDestructor destructor) {
  const auto put =
      as_pointer<decltype(&put_in_storage)>(current().base() + immortal<Redirected>().storage_put);
  return put(context, key, value, destructor);
}

}  // namespace unstick::driver
