#include "intercept/calls/lookup.hpp"

#include "diagnose/callers.hpp"
#include "driver/cublas_locks.hpp"
#include "driver/static_runtime.hpp"

#include <unordered_map>

#include "intercept/calls/untyped.hpp"
#include "report/publish.hpp"

namespace unstick::intercept {
namespace {

struct EntriesByOffset : std::unordered_map<uintptr_t, const void*> {
  EntriesByOffset() {
    for (const Export& each : all_exports()) emplace(driver::library::offset_of(each.name), each.entry);
    erase(0);
  }
};

}  // namespace

void substitute(const char* name, void*& function) {
  const uintptr_t offset = address_of(function) - driver::first().base();
  const auto& entries = immortal<EntriesByOffset>();
  if (const auto known = entries.find(offset); known != entries.end()) {
    function = const_cast<void*>(known->second);
  } else if (driver::first().has_code_at(address_of(function))) {
    function = as_pointer(thunk_for_unknown(offset, name));
  }
}

void look_for_old_runtime(std::string_view name) {
  if (name == "cuGetExportTable" && objects::uncarried::record_old_runtime())
    report::say(old_runtime_warning);
}

CUresult get_export_table(Target<const void**, const CUuuid*>, const void** table, const CUuuid* id) {
  const objects::CallStack* callers = diagnose::current_callers(nullptr);
  const uint64_t caller = callers != nullptr && !callers->empty() ? callers->front() : 0;
  const driver::LoadedCode code;
  if (const driver::LoadedObject* object = code.at(caller);
      object != nullptr && driver::cublas_locks::is_shared_library(*object))
    driver::cublas_locks::watch(*object);
  const CUresult result = DRIVER(cuGetExportTable).in(driver::first())(table, id);
  if (result == CUDA_SUCCESS && *table != nullptr) {
    driver::static_runtime::record_caller(caller);
    driver::redirect_table(*table, *id, [](driver::PrivateFunction function) { return thunk_for(function); });
  }
  return result;
}

}  // namespace unstick::intercept
