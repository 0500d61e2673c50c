#pragma once

#include <cuda.h>
#include <gtest/gtest.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "board/board.hpp"

/// A test's name says where it runs, and whether it shares its process: see register.cmake. On a GPU a
/// fault lands when it likes, so a test that runs there asserts only what holds for any timing.

#define EXPECT_RESULT(call, expected) ::scenario::expect_result((call), (expected), #call, __FILE__, __LINE__)
#define EXPECT_OK(call) ::scenario::expect_result((call), CUDA_SUCCESS, #call, __FILE__, __LINE__)

namespace scenario {

namespace board = sim::board;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

/// A sanitizer slows each process tenfold, so the tests that start hundreds then run one in this many.
constexpr unsigned thinning = is_sanitized ? 5 : 1;

using Shape = std::array<unsigned, 3>;

constexpr CUresult illegal_address = CUDA_ERROR_ILLEGAL_ADDRESS;
constexpr CUresult invalid_value = CUDA_ERROR_INVALID_VALUE;
constexpr CUdeviceptr nowhere = 0x1000;
constexpr int64_t for_ever = 8'000'000'000;  // For a kernel that spins, in nanoseconds.
constexpr size_t page = 2 << 20;
constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr const char* poke = "_ZN8scenario4pokeEPjj";
constexpr const char* poke_demangled = "scenario::poke(unsigned int*, unsigned int)";

void expect_result(CUresult result, CUresult expected, const char* call, const char* file, int line);

/// For a call that may be the one to return the error of an illegal access. True if it succeeded.
bool expect_ok_or_lost(CUresult result);
std::string name_of(CUresult result);

/// Only once CUDA has been initialised.
bool is_simulated();

bool is_under_unstick();

/// Whether other cases run in this process, before or after this one.
bool shares_process();
constexpr const char* must_be_alone =
    "This case can't share a process: add it to lone_cases in register.cmake.";

/// Before the first CUDA call.
void set_option(const char* variable, const char* value);

/// The PTX of kernels.cu, or of another file of kernels.
std::string kernels_ptx(const std::string& name = "kernels");

template <class... Arguments>
CUresult launch(CUfunction function, CUstream stream, Arguments... arguments) {
  std::array<void*, sizeof...(Arguments) + 1> pointers{&arguments...};
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, pointers.data(), nullptr);
}

/// A context with the kernels loaded, made current in the calling thread.
struct Gpu {
  /// The primary context.
  explicit Gpu(CUdevice device = 0);

  /// Loads the kernels into the current context, in place of any it had.
  void load();

  CUfunction kernel(const char* name) const;

  template <class... Arguments>
  CUresult run(const char* name, CUstream stream, Arguments... arguments) const {
    return launch(kernel(name), stream, arguments...);
  }

  /// Queues an illegal access.
  void crash(CUstream stream = nullptr) const;

  /// The same, and gives the driver time to notice it, though no call is made that would say so.
  void crash_now(CUstream stream = nullptr) const;

  /// An illegal access, and the wait that tells of it.
  void fault() const;

  /// Allocates, launches and reads back.
  void expect_working() const;

  CUcontext context = nullptr;
  CUmodule module = nullptr;
};

/// Sets the option first.
Gpu gpu_with(const char* variable, const char* value);

/// Waits for the context, and looks at the result, which may or may not be an error.
void take_any_error();

/// Calls of every sort return `error`, again and again.
void expect_stuck(CUresult error);

/// Device memory that holds `value`, with the write waited for.
CUdeviceptr new_word(unsigned value = 0);
unsigned read_word(CUdeviceptr address);
CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent new_event(unsigned flags = CU_EVENT_DEFAULT);
CUcontext new_context(unsigned flags = 0, CUdevice device = 0);
CUcontext current_context();
CUdeviceptr new_managed();
CUmemoryPool new_pool(CUmemAllocationHandleType shared_as = CU_MEM_HANDLE_TYPE_NONE);

/// One page of device 0.
CUmemGenericAllocationHandle new_physical(CUmemAllocationHandleType shared_as = CU_MEM_HANDLE_TYPE_NONE);
CUmemGenericAllocationHandle import_again(CUmemGenericAllocationHandle exported);
void map_page(CUdeviceptr address, CUmemGenericAllocationHandle physical);

/// 4 x 4 words, which a surface can write.
CUarray new_array();
CUtexObject new_texture(const CUDA_RESOURCE_DESC& resource);
CUtexObject new_texture(CUarray array);
CUsurfObject new_surface(CUarray array);

CUgraph capture(CUstream stream, const std::function<void()>& queue_work);
CUgraphExec instantiate(CUgraph graph);

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// Runs `body` from within a library that has NCCL's name.
void in_nccl(const std::function<void()>& body);

/// Runs `body` from a library's constructor, with the loader's lock held. Only once in a process.
void in_constructor(const std::function<void()>& body);

/// Waits for that lock, as a driver may.
void need_loader();

/// Repeats a query until it has an answer.
CUresult poll(const std::function<CUresult()>& query);

/// For what happens in the background. It gives up only so that a failure is not a hang.
bool eventually(const std::function<bool()>& condition);

size_t free_memory();

/// A question about free memory waits until old instances are retired, and a spare has dropped what is stale.
void settle_background_work();

/// On the simulator, until no more than this many started copies are still loaded. The first never goes.
void wait_for_retirement(int64_t copies_left = 2);

/// A line of this case's report. What the line lacks is empty.
struct Reported {
  std::string event, error, kernel, reason;
  std::vector<std::string> suspects, reset;
  bool recovered = false;
  int pid = 0;
  int device = 0;
  std::map<std::string, std::string> fields;

  /// Any value, as text, by a path such as "launches/0/count".
  std::string operator[](const std::string& path) const;
};

std::vector<Reported> report(pid_t process = getpid());
void remove_report(pid_t process = getpid());

/// The report's line of this kind, of which there must be just one.
Reported only(const std::string& event);

/// The report's last line, which must be a fault's.
Reported last_fault();

/// The report's faults, deadlines and drills.
std::vector<Reported> switches();
void expect_recoveries(size_t count);
void expect_declined(const std::string& reason);
bool mentions(const std::string& text, const std::string& part);
size_t occurrences(const std::string& text, const std::string& part);

/// Another thread, which does one thing at a time while its caller waits.
class Worker {
 public:
  /// With a null context the thread makes no CUDA call of its own.
  explicit Worker(CUcontext context);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  void run(std::function<void()> task);

 private:
  std::function<void()> task_;
  sem_t begun_{};
  sem_t done_{};
  std::thread thread_;
};

/// Forks, and returns the child's exit status: 1 if an expectation failed in it, else what `body`
/// returned. Minus the signal's number if one ended it.
int in_child(const std::function<int()>& body);

/// The same in two halves.
pid_t start_child(const std::function<int()>& body);
int finish_child(pid_t child);

/// What a process left, once its exit handlers too had run.
struct Aftermath {
  std::vector<Reported> report;
  std::string errors;
};

/// Runs `body` in a child that then calls `exit`, and must succeed.
Aftermath until_exit(const std::function<void()>& body);

/// Names a parameterised test by its parameter's `name`.
struct ByName {
  template <class Info>
  std::string operator()(const Info& info) const {
    return info.param.name;
  }
};

}  // namespace scenario
