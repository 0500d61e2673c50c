#include "driver/python_calls.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <utility>

#include "driver/api.hpp"
#include "driver/loaded_code.hpp"
#include "report/deadlock.hpp"
#include "support/background.hpp"
#include "support/immortal.hpp"
#include "support/keep_first.hpp"
#include "support/loader_lock.hpp"

namespace unstick::driver::python_calls {
namespace {

thread_local bool is_evaluator = false;

// These are under the interpreter's lock.
int evaluations = 0;
bool was_collecting = false;
bool is_exit_followed = false;
void* kept_code = nullptr;

/// A function of the interpreter's; null if there is none.
template <class Result, class... Parameters>
struct Function {
  explicit Function(const char* name) : address(dlsym(RTLD_DEFAULT, name)) {}

  /// An interpreter that is ending unwinds any other thread that asks for its lock, which would abort here.
  Result operator()(Parameters... arguments) const {
    try {
      return reinterpret_cast<Result (*)(Parameters...)>(address)(arguments...);
    } catch (...) {
      for (;;) pause();
    }
  }

  void* address;
};

struct Interpreter {
  using Object = void*;

  Function<int> is_initialized{"Py_IsInitialized"};
  Function<void*> own_thread{"PyGILState_GetThisThreadState"};
  Function<void*> running_thread{dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked") != nullptr
                                     ? "PyThreadState_GetUnchecked"
                                     : "_PyThreadState_UncheckedGet"};
  Function<void*> main_interpreter{"PyInterpreterState_Main"};
  Function<void*, void*> first_thread{"PyInterpreterState_ThreadHead"};
  Function<void*, void*> next_thread{"PyThreadState_Next"};
  Function<Object, void*> frame_of{"PyThreadState_GetFrame"};
  Function<Object, Object> outer_frame{"PyFrame_GetBack"};
  Function<Object, Object> code_of{"PyFrame_GetCode"};
  Function<void*> save_thread{"PyEval_SaveThread"};
  Function<void, void*> restore_thread{"PyEval_RestoreThread"};
  Function<int> ensure_lock{"PyGILState_Ensure"};
  Function<void, int> release_lock{"PyGILState_Release"};
  Function<Object> modules{"PyImport_GetModuleDict"};
  Function<Object, Object, const char*> item{"PyDict_GetItemString"};
  Function<int, Object, const char*, Object> set_item{"PyDict_SetItemString"};
  Function<Object, const char*, const char*, int> compile{"Py_CompileString"};
  Function<Object, const char*, Object> load{"PyImport_ExecCodeModule"};
  Function<Object, Object> globals{"PyModule_GetDict"};
  Function<Object, Object, Object, Object> run{"PyEval_EvalCode"};
  Function<Object, Object> to_text{"PyObject_Str"};
  Function<const char*, Object> to_utf8{"PyUnicode_AsUTF8"};
  Function<void, Object*, Object*, Object*> fetch_error{"PyErr_Fetch"};
  Function<Object, ssize_t> new_list{"PyList_New"};
  Function<ssize_t, Object> list_size{"PyList_Size"};
  Function<Object, Object, ssize_t> list_item{"PyList_GetItem"};
  Function<int, Object, Object> append{"PyList_Append"};
  Function<Object, Object> type_of{"PyObject_Type"};
  Function<Object, const char*> import_module{"PyImport_ImportModule"};
  Function<Object, Object, const char*> attribute{"PyObject_GetAttrString"};
  Function<Object, Object, Object> call{"PyObject_CallObject"};
  Function<Object, Object> to_tuple{"PyList_AsTuple"};
  Function<Object, void*, const char*, void (*)(Object)> new_capsule{"PyCapsule_New"};
  Function<int> disable_collector{"PyGC_Disable"};
  Function<int> enable_collector{"PyGC_Enable"};
  Function<void> clear_error{"PyErr_Clear"};
  Function<void, Object> release{"Py_DecRef"};
};

const Interpreter& python() {
  static std::atomic<const Interpreter*> known = nullptr;
  if (known != nullptr) return *known;
  const LoaderWatch watch = report::end_on_deadlock("the search for a Python interpreter");
  return keep_first(known, std::make_unique<Interpreter>());
}

using Reference = std::unique_ptr<void, decltype([](void* object) { python().release(object); })>;

std::string text_of(const Reference& object) {
  const Reference text(python().to_text(object.get()));
  const char* letters = text ? python().to_utf8(text.get()) : nullptr;
  python().clear_error();
  return letters != nullptr ? letters : "";
}

Reference checked(void* object) {
  if (object != nullptr) return Reference(object);
  void *type = nullptr, *value = nullptr, *traceback = nullptr;
  python().fetch_error(&type, &value, &traceback);
  python().release(type);
  python().release(traceback);
  throw std::runtime_error(text_of(Reference(value)));
}

/// Returns the globals of the last. A program may restore an earlier `sys.modules`, as `mock.patch.dict`
/// does, and a second copy of a module would know nothing of what the first has seen.
void* load(std::span<const Module> modules) {
  struct Loaded : std::map<const char*, void*> {};  // Under the interpreter's lock.
  constexpr int as_file = 257;
  auto& loaded = immortal<Loaded>();
  for (const auto& [name, source] : modules) {
    if (python().item(python().modules(), name) != nullptr) continue;
    if (!loaded.contains(name)) {
      const std::string file = fmt::format("<{}>", name);
      const Reference code = checked(python().compile(source, file.c_str(), as_file));
      loaded[name] = checked(python().load(name, code.get())).release();
    }
    if (python().set_item(python().modules(), name, loaded[name]) != 0) checked(nullptr);
  }
  return python().globals(python().item(python().modules(), modules.back().name));
}

/// The program's finalizers must not run on a thread of ours: Tk's, for one, aborts there.
void without_collector(FunctionRef<void()> body) {
  if (python().disable_collector.address == nullptr) return body();  // Before 3.10, where the hooks fail.
  if (evaluations++ == 0) was_collecting = python().disable_collector() != 0;
  body();
  if (--evaluations == 0 && was_collecting) python().enable_collector();
}

void give_collector_back() {
  if (evaluations != 0 && was_collecting) python().enable_collector();
}

/// An exit during an evaluation would skip its first collection, the last in which a finalizer can import.
/// The exit frees its handlers just before that, and with them this capsule. So may the program, sooner.
/// Once `atexit` is imported, as by PyTorch, no bytecode runs here, so the exit can't come first.
void give_collector_back_at_exit() {
  const Reference capsule = checked(python().new_capsule(&evaluations, nullptr, [](void*) {
    is_exit_followed = false;
    give_collector_back();
  }));
  const Reference idle_handler = checked(python().attribute(capsule.get(), "__sizeof__"));
  const Reference arguments = checked(python().new_list(0));
  if (python().append(arguments.get(), idle_handler.get()) != 0) checked(nullptr);
  const Reference add =
      checked(python().attribute(checked(python().import_module("atexit")).get(), "register"));
  checked(python().call(add.get(), checked(python().to_tuple(arguments.get())).get()));
}

std::string evaluate_here(std::span<const Module> modules, const std::string& expression) {
  constexpr int as_expression = 258;
  if (!std::exchange(is_exit_followed, true)) give_collector_back_at_exit();
  void* globals = load(modules);
  const Reference code = checked(python().compile(expression.c_str(), "<unstick>", as_expression));
  return text_of(checked(python().run(code.get(), globals, globals)));
}

/// Null unless this thread holds the interpreter's lock.
void* thread_with_lock() {
  void* own = is_running() ? python().own_thread() : nullptr;
  return own != nullptr && python().running_thread() == own ? own : nullptr;
}

}  // namespace

void look_up() { python(); }

bool is_running() { return python().running_thread.address != nullptr && python().is_initialized() != 0; }

bool has_lock() { return thread_with_lock() != nullptr; }

std::string extension_with_lock() {
  void* own = thread_with_lock();
  if (own == nullptr) return "";
  if (python().first_thread(python().main_interpreter()) == own && python().next_thread(own) == nullptr)
    return "";
  const LoadedCode code;
  const LoadedObject* interpreter = code.at(address_of(python().save_thread.address));
  if (interpreter == nullptr) return "";
  std::string_view outermost;
  const bool is_from_python = any_caller([&](Caller each) {
    const LoadedObject* object = code.at(each.return_address);
    if (object == nullptr) return false;
    if (object->path == interpreter->path) return true;
    outermost = object->file_name();
    return false;
  });
  constexpr std::array pytorch{"libtorch_python.so", "libtorch_cpu.so", "libtorch_cuda.so", "libc10.so",
                               "libc10_cuda.so"};
  return is_from_python && std::ranges::count(pytorch, outermost) == 0 ? std::string(outermost) : "";
}

void without_lock(FunctionRef<void()> body) {
  if (!has_lock() || is_called_by_loader()) return body();
  const std::unique_ptr<void, decltype([](void* thread) { python().restore_thread(thread); })> saved(
      python().save_thread());
  body();
}

std::string evaluate(std::span<const Module> modules, std::string expression, std::chrono::seconds patience) {
  if (is_called_by_loader())
    throw std::runtime_error("the call came from a library's constructor or destructor");
  // This thread holds the task too, so that an interpreter that ends leaves its answer open, not broken.
  const auto task = std::make_shared<std::packaged_task<std::string()>>(
      [modules, expression = std::move(expression)] { return evaluate_here(modules, expression); });
  std::future<std::string> answer = task->get_future();
  const bool has_started = start_in_background([task] {
    is_evaluator = true;
    wait_for_loader_lock();  // A constructor that is under way may need the interpreter's lock to end.
    if (!is_running()) return;
    const int before = python().ensure_lock();
    const LoaderWatch watch = report::end_on_deadlock("a hook in Python");
    without_collector([&] { (*task)(); });
    python().release_lock(before);
  });
  if (!has_started) throw std::runtime_error("no thread could be started");
  if (answer.wait_for(patience) != std::future_status::ready) {
    throw std::runtime_error(fmt::format(
        "the interpreter was still busy, or a library still loading, after {} s", patience.count()));
  }
  return answer.get();
}

void keep_code_of_stack() {
  if (kept_code == nullptr) kept_code = checked(python().new_list(0)).release();
  for (Reference frame(python().frame_of(thread_with_lock())); frame;
       frame.reset(python().outer_frame(frame.get()))) {
    if (python().append(kept_code, Reference(python().code_of(frame.get())).get()) != 0) checked(nullptr);
  }
}

void* take_kept_code() {
  return kept_code != nullptr ? std::exchange(kept_code, nullptr) : python().new_list(0);
}

void* select_by_type(void* list, std::span<void* const> types) {
  constexpr ssize_t look_ahead = 16;
  const Interpreter& calls = python();
  Reference found(calls.new_list(0));
  for (ssize_t i = 0, count = calls.list_size(list); found && i < count; ++i) {
    if (i + look_ahead < count) __builtin_prefetch(calls.list_item(list, i + look_ahead));
    void* each = calls.list_item(list, i);
    const Reference type(calls.type_of(each));
    if (std::binary_search(types.begin(), types.end(), type.get()) && calls.append(found.get(), each) != 0)
      return nullptr;
  }
  return found.release();
}

void after_fork() {
  if (evaluations != 0 && has_lock()) give_collector_back();
  evaluations = 0;
}

bool is_evaluating() { return is_evaluator; }

}  // namespace unstick::driver::python_calls
