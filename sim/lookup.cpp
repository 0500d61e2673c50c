// The ways to reach a function of the driver other than by its symbol.

#include <dlfcn.h>

#include <cstring>
#include <string>

#include "contexts.hpp"

namespace sim {
namespace {

struct Revision {
  std::string_view name;
  int since;
  const char* suffix = "_v2";
};

constexpr std::array revisions{
    Revision{"cuCtxCreate", 12050, "_v4"},
    Revision{"cuCtxDestroy", 4000},
    Revision{"cuCtxGetDevice", 13000},
    Revision{"cuCtxPopCurrent", 4000},
    Revision{"cuCtxPushCurrent", 4000},
    Revision{"cuCtxSynchronize", 13000},
    Revision{"cuDevicePrimaryCtxRelease", 11000},
    Revision{"cuDevicePrimaryCtxReset", 11000},
    Revision{"cuDevicePrimaryCtxSetFlags", 11000},
    Revision{"cuEventDestroy", 4000},
    Revision{"cuEventElapsedTime", 12080},
    Revision{"cuGetProcAddress", 12000},
    Revision{"cuMemHostRegister", 6050},
    Revision{"cuStreamBeginCapture", 10010},
    Revision{"cuStreamDestroy", 4000},
    Revision{"cuStreamGetCaptureInfo", 12030, "_v3"},
    Revision{"cuStreamGetCtx", 12050},
    Revision{"cuStreamWaitValue32", 11070},
    Revision{"cuStreamWaitValue64", 11070},
    Revision{"cuStreamWriteValue32", 11070},
};

/// Any other `_v2` dates from when sizes became 64 bits wide.
Revision revision_of(std::string_view name) {
  for (const Revision& revision : revisions) {
    if (revision.name == name) return revision;
  }
  return {name, 3020};
}

/// From this copy, whatever else in the process exports that name.
void* own_symbol(const std::string& name) {
  Dl_info self{};
  dladdr(&revisions, &self);
  void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  void* symbol = dlsym(library, name.c_str());
  dlclose(library);
  return symbol;
}

void* variant(const std::string& name, bool per_thread) {
  void* found = per_thread ? own_symbol(name + "_ptsz") : nullptr;
  if (found == nullptr && per_thread) found = own_symbol(name + "_ptds");
  return found != nullptr ? found : own_symbol(name);
}

CUresult storage_put(CUcontext context, void* key, void* value, StorageDestructor destructor) {
  return enter(__func__, Needs::init, [&] { context_of(context).storage[key] = {value, destructor}; });
}

CUresult storage_remove(CUcontext context, void* key) {
  return enter(__func__, Needs::init, [&] { context_of(context).storage.erase(key); });
}

CUresult storage_get(void** value, CUcontext context, void* key) {
  return enter(__func__, Needs::init, [&] {
    const auto& storage = context_of(context).storage;
    require(storage.contains(key), CUDA_ERROR_INVALID_HANDLE);
    out(value) = storage.at(key).value;
  });
}

CUresult peek_primary(CUcontext* context, CUdevice device) {
  return enter(__func__, Needs::init, [&] { out(context) = handle_of(primary_context(device)); });
}

/// Stands for a private call that leaves state in the driver, as a video decoder's do.
CUresult open_session() {
  return enter(__func__, [] {});
}

struct StorageTable {
  decltype(&storage_put) put = storage_put;
  decltype(&storage_remove) remove = storage_remove;
  decltype(&storage_get) get = storage_get;
};

struct RuntimeTable {
  size_t size = sizeof(RuntimeTable);
  void* unused = nullptr;
  decltype(&peek_primary) primary = peek_primary;
  decltype(&open_session) session = open_session;
};

// Read-only once relocated, as some of the real tables are.
constexpr StorageTable storage_table;
constexpr RuntimeTable runtime_table;

}  // namespace

SIM_API cuGetProcAddress_v2(const char* symbol, void** function, int version, cuuint64_t flags,
                            CUdriverProcAddressQueryResult* status) {
  if (symbol == nullptr || function == nullptr || version > CUDA_VERSION) return CUDA_ERROR_INVALID_VALUE;
  const std::string name = symbol;
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  const bool is_base_name = name.starts_with("cu") && name.find('_') == std::string::npos;
  const Revision revision = revision_of(name);
  void* revised = is_base_name ? variant(name + revision.suffix, per_thread) : nullptr;
  void* original = is_base_name ? variant(name, per_thread) : nullptr;
  *function = revised != nullptr && version >= revision.since ? revised : original;
  const auto why_not =
      revised != nullptr ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  out_if_wanted(status, *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : why_not);
  return CUDA_SUCCESS;
}

SIM_API cuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags) {
  const CUresult result = cuGetProcAddress_v2(symbol, function, version, flags, nullptr);
  return result == CUDA_SUCCESS && *function == nullptr ? CUDA_ERROR_NOT_FOUND : result;
}

SIM_API cuGetExportTable(const void** table, const CUuuid* id) {
  return enter(__func__, Needs::nothing, [&] {
    const bool is_storage = std::memcmp(out(id).bytes, "\xc6\x93\x33\x6e", 4) == 0;
    require(is_storage || std::memcmp(id->bytes, "\x6b\xd5\xfb\x6c", 4) == 0);
    out(table) = is_storage ? static_cast<const void*>(&storage_table) : &runtime_table;
  });
}

/// Stands for a call of a driver newer than the toolkit. It gives the current context's device.
SIM_API cuSimulatedFutureCall(CUdevice* device) {
  return enter(__func__, [&] { out(device) = current_context().device; });
}

}  // namespace sim
