#include "intercept/calls/untyped.hpp"

#include <bit>
#include <map>
#include <set>

#include "diagnose/callers.hpp"
#include "driver/loaded_code.hpp"
#include "intercept/guarded.hpp"
#include "intercept/short_path.hpp"
#include "intercept/start_up.hpp"
#include "objects/code/link.hpp"
#include "objects/core/storage.hpp"
#include "support/mutex.hpp"

// Thunk N passes N on in the last floating-point argument register, which no driver function reaches.
// It leaves the stack as it was, so the caller's arguments there are still in place.
asm(R"(
  .pushsection .text
  .balign 16
  .hidden unstick_thunks
  .globl unstick_thunks
unstick_thunks:
  .set number, 0
  .rept 4096
    endbr64
    movl $number, %r11d
    jmp 1f
    .balign 16
    .set number, number + 1
  .endr
1:
  movq %r11, %xmm7
  jmp unstick_call_untyped
  .popsection
)");

extern "C" [[gnu::visibility("hidden")]] void unstick_thunks();

namespace unstick::intercept {
namespace {

constexpr size_t thunk_count = 4096;
constexpr size_t thunk_size = 16;

using Private = driver::PrivateFunction::Kind;
using Reals = std::array<double, 7>;

struct Destination {
  driver::PrivateFunction function;
  const std::string* unknown_name = nullptr;
};

struct Thunks {
  Mutex<LockKind::thunks> mutex;
  std::map<uintptr_t, std::pair<size_t, std::string>> by_offset;
  std::array<Destination, thunk_count> destinations;
};

uintptr_t thunk_to(driver::PrivateFunction function, const char* unknown_name) {
  auto& thunks = immortal<Thunks>();
  const std::lock_guard lock(thunks.mutex);
  const size_t next = thunks.by_offset.size();
  if (next == thunk_count && !thunks.by_offset.contains(function.offset)) {
    throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "too many functions without a signature");
  }
  const auto [place, is_new] =
      thunks.by_offset.try_emplace(function.offset, next, unknown_name != nullptr ? unknown_name : "");
  const auto& [number, name] = place->second;
  if (is_new) thunks.destinations[number] = {function, unknown_name != nullptr ? &name : nullptr};
  return reinterpret_cast<uintptr_t>(&unstick_thunks) + number * thunk_size;
}

UntypedResult invoke(uintptr_t offset, const UntypedCall& call, const Reals& r) {
  using Function = UntypedResult (*)(Word, Word, Word, Word, Word, Word, double, double, double, double,
                                     double, double, double, StackWords);
  const auto& w = call.words;
  return as_pointer<Function>(driver::current().base() + offset)(
      w[0], w[1], w[2], w[3], w[4], w[5], r[0], r[1], r[2], r[3], r[4], r[5], r[6], call.stack);
}

template <class T>
bool translate_as(Word& word) {
  T* object = registry<T>().find({as_pointer<typename T::Handle>(word)});
  if (object != nullptr) word = address_of(object->driver_handle());
  return object != nullptr;
}

void translate_context(Word& word) { word = address_of(to_driver(as_pointer<CUcontext>(word))); }

objects::Context* storage_owner(Word app_side) {
  objects::Context* context = app_side != 0
                                  ? registry<objects::Context>().find({as_pointer<CUcontext>(app_side)})
                                  : objects::Thread::self().context();
  return context != nullptr && context->is_active() ? context : nullptr;
}

/// Such as "libnvcuvid.so.1 for libnvjpeg.so.13": the file that is calling, and the one that called it.
std::string calling_libraries(const void* caller) {
  std::string names;
  const driver::LoadedCode code;
  const objects::CallStack* stack = diagnose::current_callers(caller);
  for (const uintptr_t frame : stack != nullptr ? *stack : objects::CallStack{address_of(caller)}) {
    const driver::LoadedObject* object = code.at(frame);
    if (object == nullptr) continue;
    const std::string_view name = object->file_name();
    if (names.empty()) names = name;
    if (names != name) return names.append(" for ").append(name);
  }
  return names;
}

/// A private function need not return an error code, so even one that seems to fail may have left something.
void record_private_call(const void* caller) {
  struct Seen : std::set<std::tuple<const void*, const objects::Context*, uint64_t, driver::Generation>> {};
  const objects::Context* context = objects::Thread::self().active_context();
  const uint64_t lifetime = context != nullptr ? context->lifetime() : 0;
  if (PerThread<Seen>::get().emplace(caller, context, lifetime, driver::generation()).second)
    objects::uncarried::taint(Kind::private_state, calling_libraries(caller).c_str());
}

UntypedResult call_inside(const Destination& destination, UntypedCall call, const Reals& reals) {
  const Private kind = destination.function.kind;
  auto& words = call.words;
  objects::Context* owner =
      kind == Private::storage_put || kind == Private::storage_remove ? storage_owner(words[0]) : nullptr;
  if (kind == Private::storage_put && owner != nullptr) {
    const auto destructor = as_pointer<driver::StorageDestructor>(words[3]);
    return {objects::storage::put(*owner, as_pointer(words[1]), as_pointer(words[2]), destructor), 0};
  }
  if (kind == Private::unknown || kind == Private::stateless) {
    for (const Word word : words) {
      if (objects::Module* module = registry<objects::Module>().find({as_pointer<CUmodule>(word)}))
        objects::adopt_functions(*module);
    }
    call.translate();
  }
  if (kind == Private::takes_context || kind == Private::storage_put || kind == Private::storage_remove)
    translate_context(words[0]);

  const UntypedResult result = invoke(destination.function.offset, call, reals);
  if (static_cast<uint32_t>(result.word) != CUDA_SUCCESS) return result;
  if (destination.unknown_name != nullptr)
    objects::uncarried::taint(Kind::unknown, destination.unknown_name->c_str());
  if (owner != nullptr) objects::storage::mark_removed(*owner, as_pointer(words[1]));
  auto* given = as_pointer<CUcontext*>(words[0]);
  if (kind == Private::gives_context && objects::handles_differ()) to_app(*given);
  if (kind == Private::gives_primary)
    *given = objects::Context::primary(static_cast<CUdevice>(words[1]), *given).app_handle().value;
  return result;
}

constinit driver::Symbol nameless("a function without a signature");

std::atomic<uintptr_t> storage_get_offset = 0;

/// The runtime calls this for nearly every call of its own, so this function is spared the copying of
/// registers.
[[gnu::flatten]] CUresult get_from_storage(void** value, CUcontext context, void* key) {
  const auto in_driver = [&](CUcontext driver_side) {
    return as_pointer<decltype(&get_from_storage)>(driver::current().base() +
                                                   storage_get_offset.load(std::memory_order_relaxed))(
        value, driver_side, key);
  };
  const auto translated = [&] { return in_driver(context != nullptr ? to_driver(context) : nullptr); };
  if (succeeds_by_short_path(translated)) return CUDA_SUCCESS;
  if (mode() == Mode::forked) return in_driver(context);
  Site site{nameless, false};
  return guarded(site, Needs::nothing, translated);
}

}  // namespace

void UntypedCall::translate() {
  if (!objects::handles_differ()) return;
  for (Word& word : words) {
    static_cast<void>(translate_as<objects::Context>(word) || translate_as<objects::Stream>(word) ||
                      translate_as<objects::Event>(word) || translate_as<objects::Function>(word) ||
                      translate_as<objects::Module>(word) || translate_as<objects::Library>(word) ||
                      translate_as<objects::Array>(word) || translate_as<objects::Graph>(word) ||
                      translate_as<objects::Executable>(word) || translate_as<objects::GraphPart>(word) ||
                      translate_as<objects::Pool>(word) || translate_as<objects::Mipmap>(word) ||
                      translate_as<objects::Link>(word));
  }
}

uintptr_t thunk_for(driver::PrivateFunction function) {
  if (function.kind != Private::storage_get) return thunk_to(function, nullptr);
  storage_get_offset = function.offset;
  return reinterpret_cast<uintptr_t>(&get_from_storage);
}

uintptr_t thunk_for_unknown(uintptr_t offset, const char* name) {
  return thunk_to({Private::unknown, offset}, name);
}

// The stack words past the real arguments belong to the caller's frames, and are only read.
extern "C" __attribute__((used, no_sanitize("address", "thread"))) UntypedResult unstick_call_untyped(
    Word a, Word b, Word c, Word d, Word e, Word f, double r0, double r1, double r2, double r3, double r4,
    double r5, double r6, double number, StackWords stack) {
  const Destination& destination = immortal<Thunks>().destinations[std::bit_cast<uint64_t>(number)];
  UntypedCall call{{a, b, c, d, e, f}, {}};
  const volatile Word* from = reinterpret_cast<const Word*>(&stack);
  for (Word& word : call.stack.words) word = *from++;
  const Reals reals{r0, r1, r2, r3, r4, r5, r6};
  if (mode() == Mode::forked) return invoke(destination.function.offset, call, reals);

  if (destination.function.kind == Private::unknown && destination.unknown_name == nullptr) {
    const void* caller = __builtin_return_address(0);
    caught([&] { return record_private_call(caller), CUDA_SUCCESS; });
  }
  std::optional<UntypedResult> result;
  Site site{nameless, false};
  const CUresult status =
      guarded(site, destination.unknown_name != nullptr ? Needs::state : Needs::nothing, [&] {
        result.reset();
        result = call_inside(destination, call, reals);
        // Not every such function returns an error code, and only a small value can be one.
        const auto code = static_cast<uint32_t>(result->word);
        return code <= CUDA_ERROR_UNKNOWN ? static_cast<CUresult>(code) : CUDA_SUCCESS;
      });
  return result.value_or(UntypedResult{status, 0});
}

}  // namespace unstick::intercept
