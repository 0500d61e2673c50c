#include "harness.hpp"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

namespace scenario {
namespace {

std::string report_path(pid_t process) {
  const char* pattern = std::getenv("UNSTICK_REPORT");
  std::string path = pattern != nullptr ? pattern : "";
  if (const size_t at = path.rfind("%p"); at != std::string::npos)
    path.replace(at, 2, std::to_string(process));
  return path;
}

CUDA_RESOURCE_DESC resource_of(CUarray array) {
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_ARRAY;
  resource.res.array.hArray = array;
  return resource;
}

std::map<std::string, std::string> fields_of(const nlohmann::json& line) {
  std::map<std::string, std::string> fields;
  const nlohmann::json flat = line.flatten();
  for (auto each = flat.begin(); each != flat.end(); ++each) {
    if (!each->is_null())
      fields[each.key().substr(1)] = each->is_string() ? each->get<std::string>() : each->dump();
  }
  return fields;
}

Reported parse_event(const std::string& text) {
  const auto line = nlohmann::json::parse(text);
  const bool has_kernel = line.contains("kernel") && !line["kernel"].is_null();
  return {.event = line.at("event"),
          .error = line.value("error", ""),
          .kernel = has_kernel ? line["kernel"].get<std::string>() : "",
          .reason = line.value("reason", ""),
          .suspects = line.value("suspects", std::vector<std::string>()),
          .reset = line.value("reset", std::vector<std::string>()),
          .recovered = line.value("recovered", false),
          .pid = line.at("pid"),
          .device = line.at("device"),
          .fields = fields_of(line)};
}

}  // namespace

void expect_result(CUresult result, CUresult expected, const char* call, const char* file, int line) {
  if (result == expected) return;
  ADD_FAILURE_AT(file, line) << call << " returned " << name_of(result) << ", not " << name_of(expected);
}

std::string name_of(CUresult result) {
  const char* name = nullptr;
  return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : std::to_string(result);
}

bool is_simulated() { return board::count(board::Live::start) != 0; }

bool is_under_unstick() { return std::getenv("UNSTICK_REPORT") != nullptr; }

bool shares_process() { return testing::UnitTest::GetInstance()->test_to_run_count() > 1; }

void set_option(const char* variable, const char* value) {
  if (shares_process()) {
    EXPECT_STREQ(std::getenv(variable), value) << variable << ": " << must_be_alone;
    return;
  }
  setenv(variable, value, 1);
  // The watcher would take work that the simulator puts off for a hang.
  if (variable == std::string_view("UNSTICK_DEADLINE")) board::set_lag(0);
}

std::string kernels_ptx(const std::string& name) {
  std::string text;
  std::getline(std::ifstream(PTX_DIRECTORY "/" + name + ".ptx"), text, '\0');
  return text;
}

Gpu::Gpu(CUdevice device) {
  EXPECT_OK(cuInit(0));
  EXPECT_OK(cuDevicePrimaryCtxRetain(&context, device));
  EXPECT_OK(cuCtxSetCurrent(context));
  load();
}

void Gpu::load() {
  context = current_context();
  EXPECT_OK(cuModuleLoadData(&module, kernels_ptx().c_str()));
}

CUfunction Gpu::kernel(const char* name) const {
  CUfunction function = nullptr;
  EXPECT_OK(cuModuleGetFunction(&function, module, name));
  return function;
}

void Gpu::crash(CUstream stream) const { EXPECT_OK(run(poke, stream, nowhere, 1U)); }

void Gpu::crash_now(CUstream stream) const {
  board::set_lag(0);
  crash(stream);
  if (!is_simulated()) usleep(400'000);
}

void Gpu::fault() const {
  crash();
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
}

void Gpu::expect_working() const {
  const CUdeviceptr word = new_word(40);
  EXPECT_OK(run("add", nullptr, word, 1U, 2U));
  EXPECT_EQ(read_word(word), 42U);
  EXPECT_OK(cuMemFree(word));
}

bool expect_ok_or_lost(CUresult result) {
  EXPECT_TRUE(result == CUDA_SUCCESS || result == illegal_address) << name_of(result);
  return result == CUDA_SUCCESS;
}

void take_any_error() { EXPECT_NE(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT); }

Gpu gpu_with(const char* variable, const char* value) {
  set_option(variable, value);
  return Gpu();
}

void expect_stuck(CUresult error) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    CUdeviceptr memory = 0;
    CUstream stream = nullptr;
    EXPECT_RESULT(cuCtxSynchronize(), error);
    EXPECT_RESULT(cuMemAlloc(&memory, 4), error);
    EXPECT_RESULT(cuStreamCreate(&stream, 0), error);
    EXPECT_RESULT(cuStreamQuery(nullptr), error);
  }
  // Libraries clean up with this, and it needs no context.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_RELAXED);
}

CUdeviceptr new_word(unsigned value) {
  CUdeviceptr word = 0;
  EXPECT_OK(cuMemAlloc(&word, sizeof value));
  EXPECT_OK(cuMemsetD32(word, value, 1));
  EXPECT_OK(cuStreamSynchronize(nullptr));
  return word;
}

unsigned read_word(CUdeviceptr address) {
  unsigned value = ~0U;
  EXPECT_OK(cuMemcpyDtoH(&value, address, sizeof value));
  return value;
}

CUstream new_stream(unsigned flags) {
  CUstream stream = nullptr;
  EXPECT_OK(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent new_event(unsigned flags) {
  CUevent event = nullptr;
  EXPECT_OK(cuEventCreate(&event, flags));
  return event;
}

CUcontext new_context(unsigned flags, CUdevice device) {
  CUcontext context = nullptr;
  EXPECT_OK(cuCtxCreate(&context, nullptr, flags, device));
  return context;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  EXPECT_OK(cuCtxGetCurrent(&context));
  return context;
}

CUdeviceptr new_managed() {
  CUdeviceptr memory = 0;
  EXPECT_OK(cuMemAllocManaged(&memory, 64, CU_MEM_ATTACH_GLOBAL));
  return memory;
}

CUmemoryPool new_pool(CUmemAllocationHandleType shared_as) {
  CUmemPoolProps properties{};
  properties.handleTypes = shared_as;
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemoryPool pool = nullptr;
  EXPECT_OK(cuMemPoolCreate(&pool, &properties));
  return pool;
}

CUmemGenericAllocationHandle new_physical(CUmemAllocationHandleType shared_as) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = shared_as;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemGenericAllocationHandle physical = 0;
  EXPECT_OK(cuMemCreate(&physical, page, &properties, 0));
  return physical;
}

CUmemGenericAllocationHandle import_again(CUmemGenericAllocationHandle exported) {
  int descriptor = -1;
  CUmemGenericAllocationHandle imported = 0;
  EXPECT_OK(cuMemExportToShareableHandle(&descriptor, exported, by_descriptor, 0));
  EXPECT_OK(cuMemImportFromShareableHandle(&imported, reinterpret_cast<void*>(intptr_t{descriptor}),
                                           by_descriptor));
  close(descriptor);
  return imported;
}

void map_page(CUdeviceptr address, CUmemGenericAllocationHandle physical) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  EXPECT_OK(cuMemMap(address, page, 0, physical, 0));
  EXPECT_OK(cuMemSetAccess(address, page, &access, 1));
}

CUarray new_array() {
  const CUDA_ARRAY3D_DESCRIPTOR shape{4, 4, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, CUDA_ARRAY3D_SURFACE_LDST};
  CUarray array = nullptr;
  EXPECT_OK(cuArray3DCreate(&array, &shape));
  return array;
}

CUtexObject new_texture(const CUDA_RESOURCE_DESC& resource) {
  CUDA_TEXTURE_DESC sampling{};
  sampling.flags = CU_TRSF_READ_AS_INTEGER;
  CUtexObject texture = 0;
  EXPECT_OK(cuTexObjectCreate(&texture, &resource, &sampling, nullptr));
  return texture;
}

CUtexObject new_texture(CUarray array) { return new_texture(resource_of(array)); }

CUsurfObject new_surface(CUarray array) {
  const CUDA_RESOURCE_DESC resource = resource_of(array);
  CUsurfObject surface = 0;
  EXPECT_OK(cuSurfObjectCreate(&surface, &resource));
  return surface;
}

CUgraph capture(CUstream stream, const std::function<void()>& queue_work) {
  CUgraph graph = nullptr;
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  queue_work();
  EXPECT_OK(cuStreamEndCapture(stream, &graph));
  return graph;
}

CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  EXPECT_OK(cuGraphInstantiate(&executable, graph, 0));
  return executable;
}

bool eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 15'000; ++tries) {
    if (condition()) return true;
    usleep(2'000);
  }
  return false;
}

static const std::function<void()>* while_loading = nullptr;

extern "C" void scenario_while_loading() { (*while_loading)(); }

void in_constructor(const std::function<void()>& body) {
  while_loading = &body;
  EXPECT_NE(dlopen(WHILE_LOADING, RTLD_NOW), nullptr);
}

void need_loader() {
  Dl_info unused{};
  dladdr(&unused, &unused);
}

size_t free_memory() {
  size_t free = 0;
  size_t total = 0;
  EXPECT_OK(cuMemGetInfo(&free, &total));
  return free;
}

void settle_background_work() { free_memory(); }

void wait_for_retirement(int64_t copies_left) {
  EXPECT_TRUE(eventually([&] { return board::count(board::Live::copy) <= copies_left; }))
      << board::count(board::Live::copy) << " copies are still loaded";
}

void in_nccl(const std::function<void()>& body) {
  static thread_local const std::function<void()>* due = nullptr;
  const auto call = reinterpret_cast<void (*)(void (*)(), int*)>(
      dlsym(dlopen(NCCL_STAND_IN, RTLD_NOW), "scenario_call_from_library"));
  ASSERT_NE(call, nullptr);
  int calls = 0;
  due = &body;
  call([] { (*due)(); }, &calls);
  due = nullptr;
}

CUresult poll(const std::function<CUresult()>& query) {
  for (;;) {
    if (const CUresult result = query(); result != CUDA_ERROR_NOT_READY) return result;
  }
}

std::string Reported::operator[](const std::string& path) const {
  return fields.contains(path) ? fields.at(path) : "";
}

std::vector<Reported> report(pid_t process) {
  std::ifstream file(report_path(process));
  std::vector<Reported> events;
  for (std::string line; std::getline(file, line);) events.push_back(parse_event(line));
  return events;
}

void remove_report(pid_t process) { std::remove(report_path(process).c_str()); }

Reported only(const std::string& event) {
  std::vector<Reported> lines = report();
  std::erase_if(lines, [&](const Reported& line) { return line.event != event; });
  EXPECT_EQ(lines.size(), 1U) << event;
  return lines.empty() ? Reported() : lines.back();
}

Reported last_fault() {
  const std::vector<Reported> events = report();
  Reported last = events.empty() ? Reported() : events.back();
  EXPECT_EQ(last.event, "fault");
  return last;
}

std::vector<Reported> switches() {
  std::vector<Reported> events = report();
  std::erase_if(events, [](const Reported& event) { return event["recovered"].empty(); });
  return events;
}

void expect_recoveries(size_t count) {
  const std::vector<Reported> events = switches();
  EXPECT_EQ(events.size(), count);
  for (const Reported& event : events) EXPECT_TRUE(event.recovered) << event.reason;
}

void expect_declined(const std::string& reason) {
  const Reported fault = last_fault();
  EXPECT_FALSE(fault.recovered);
  EXPECT_PRED2(mentions, fault.reason, reason);
}

bool mentions(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

Worker::Worker(CUcontext context) {
  sem_init(&begun_, 0, 0);
  sem_init(&done_, 0, 0);
  thread_ = std::thread([this] {
    for (TEMP_FAILURE_RETRY(sem_wait(&begun_)); task_; TEMP_FAILURE_RETRY(sem_wait(&begun_))) {
      task_();
      sem_post(&done_);
    }
  });
  run([context] {
    if (context != nullptr) EXPECT_OK(cuCtxSetCurrent(context));
  });
}

Worker::~Worker() {
  task_ = nullptr;
  sem_post(&begun_);
  thread_.join();
}

void Worker::run(std::function<void()> task) {
  task_ = std::move(task);
  sem_post(&begun_);
  TEMP_FAILURE_RETRY(sem_wait(&done_));
}

#ifdef __SANITIZE_THREAD__
/// A child may end between the cancelling of a retired driver's thread and the join. LeaksOnSim counts
/// threads.
extern "C" [[gnu::visibility("default")]] const char* tsan_suppressions() asm("__tsan_default_suppressions");
// The second line is for copies of the driver, whose symbols clang's symbolizer can't read.
const char* tsan_suppressions() { return "thread:sim::take_footprint\nthread:libc_hooks::*start_thread"; }
#endif

int in_child(const std::function<int()>& body) { return finish_child(start_child(body)); }

static bool are_other_threads_asleep() {
  return std::all_of(std::filesystem::directory_iterator("/proc/self/task"), {}, [](const auto& thread) {
    std::string status;
    std::getline(std::ifstream(thread.path() / "stat"), status);
    return thread.path().filename() == std::to_string(gettid()) || mentions(status, ") S ");
  });
}

pid_t start_child(const std::function<int()>& body) {
  EXPECT_FALSE(shares_process()) << must_be_alone;
  // Unlike the C library's allocator, a sanitizer's stays locked in the child if a thread was in it.
  EXPECT_TRUE(!is_sanitized || eventually(are_other_threads_asleep));
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    remove_report();  // Of an earlier process with its id.
    const int status = body();
    remove_report();
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : status);
  }
  return child;
}

int finish_child(pid_t child) {
  int status = 0;
  EXPECT_EQ(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

Aftermath until_exit(const std::function<void()>& body) {
  testing::internal::CaptureStderr();
  const pid_t child = start_child([&]() -> int {
    body();
    std::exit(testing::Test::HasFailure() ? 1 : 0);
  });
  const int status = finish_child(child);
  Aftermath left{report(child), testing::internal::GetCapturedStderr()};
  EXPECT_EQ(status, 0) << left.errors;
  remove_report(child);
  return left;
}

namespace {

struct Process : testing::Environment {
  void SetUp() override {
    remove_report();                        // Process ids come round again, and unstick appends.
    board::spare_threads_named("unstick");  // Their calls come when they like.
  }

  void TearDown() override {
    if (testing::UnitTest::GetInstance()->Passed()) remove_report();
  }
};

const testing::Environment* const whole_process = testing::AddGlobalTestEnvironment(new Process);

}  // namespace
}  // namespace scenario
