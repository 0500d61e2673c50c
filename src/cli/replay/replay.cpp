#include "cli/replay/replay.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "cli/child.hpp"
#include "cli/replay/launch.hpp"
#include "cli/replay/verdict.hpp"
#include "report/publish.hpp"
#include "report/render.hpp"
#include "support/bytes.hpp"
#include "support/files.hpp"

namespace unstick::cli::replay {
namespace {

namespace fs = std::filesystem;
using std::chrono::microseconds;

constexpr std::chrono::seconds usual_deadline{10};
constexpr std::chrono::seconds patience_for_dump{30};
constexpr std::chrono::seconds patience_for_restoring{120};

/// Has the driver of a child write a light core dump, in a directory that only this user can read.
class CoreDump {
 public:
  explicit CoreDump(bool on_request) {
    if (mkdtemp(directory_.data()) == nullptr)
      throw Failure("can't make a directory in " + fs::temp_directory_path().string());
    setenv(on_request ? variables[0] : variables[1], "1", 1);
    setenv("CUDA_COREDUMP_FILE", (directory_ + "/dump").c_str(), 1);
    setenv("CUDA_COREDUMP_PIPE", (directory_ + "/pipe").c_str(), 1);
    // Not skip_abort, under which the kernel runs on past its fault.
    setenv("CUDA_COREDUMP_GENERATION_FLAGS",
           "skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory", 1);
  }
  CoreDump(const CoreDump&) = delete;
  CoreDump& operator=(const CoreDump&) = delete;
  ~CoreDump() {
    turn_off();
    std::error_code ignored;
    fs::remove_all(directory_, ignored);
  }

  static void turn_off() {
    for (const char* each : variables) unsetenv(each);
  }

  /// In the child. The driver ends the process once it has written the dump.
  static void request() {
    if (std::getenv(variables[0]) == nullptr) return;
    const char* path = std::getenv("CUDA_COREDUMP_PIPE");
    if (const Descriptor pipe(path != nullptr ? open(path, O_WRONLY | O_NONBLOCK) : -1);
        write(pipe.get(), "1", 1) != 1)
      return;
    std::this_thread::sleep_for(patience_for_dump);
  }

  void read_into(Replayed& replayed) const {
    try {
      std::string dump = read_file(directory_ + "/dump");
      if (dump.empty()) throw Malformed("the driver wrote no core dump");
      replayed.stops = read_stops(std::move(dump), !is_hang(replayed.event));
      if (replayed.stops.empty()) throw Malformed("the core dump shows no such thread");
    } catch (const std::exception& failure) {
      replayed.why_no_stops = failure.what();
    }
  }

 private:
  static constexpr std::array variables{"CUDA_ENABLE_USER_TRIGGERED_COREDUMP",
                                        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION"};

  std::string directory_ = fs::temp_directory_path() / "unstick-replay-XXXXXX";
};

/// Exit handlers would wait for a kernel that is still running.
[[noreturn]] void leave(Status status) {
  std::fflush(nullptr);
  _exit(static_cast<int>(status));
}

[[noreturn]] void serve_parent(const Replay& request, const capture::Reader& capture) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_host_dump{0, 0};
  setrlimit(RLIMIT_CORE, &no_host_dump);
  const report::Event event =
      run_launch(capture, request.launch.value_or(1) - 1, request.with, request.deadline);
  std::ofstream(request.outcome_file) << report::to_json_line(event);
  if (event.kind == report::Event::Kind::deadline) CoreDump::request();
  leave(Status::ok);
}

ChildOutcome run_child(const Replay& request, size_t launch, const ScratchFile& outcome) {
  std::vector<std::string> arguments{"replay", "--outcome-file=" + outcome.path(),
                                     fmt::format("--launch={}", launch + 1),
                                     fmt::format("--deadline={}us", request.deadline->count())};
  if (!request.with.empty()) arguments.push_back("--with=" + request.with);
  arguments.push_back(fs::absolute(request.capture));
  return run_self(arguments, std::chrono::ceil<std::chrono::seconds>(*request.deadline) +
                                 patience_for_restoring + patience_for_dump);
}

Replayed replay_launch(const Replay& request, const capture::Manifest& manifest, size_t launch) {
  constexpr std::string_view own_prefix = "unstick: ";
  std::optional<CoreDump> dump;
  if (is_hang(manifest.event)) dump.emplace(true);
  const ScratchFile outcome;
  const ChildOutcome child = run_child(request, launch, outcome);
  std::vector<std::string> said;
  for (const std::string& each : child.errors) {
    if (each.starts_with(own_prefix)) said.push_back(each.substr(own_prefix.size()));
  }
  if (outcome.lines().empty())
    throw Failure(said.empty() ? "the replay's process " + child.failure : said.back());
  for (const std::string& each : said) report::say(each);

  Replayed replayed{launch, capture::parse_event(outcome.lines().front())};
  if (!dump || !is_hang(replayed.event)) {
    // What the kernel printed. A dump's progress would be there too.
    for (const std::string& each : child.output) std::puts(report::printable(each).c_str());
  }
  if (!replayed.has_failed() || replayed.event.assertion) return replayed;
  if (!dump || !is_hang(replayed.event)) {
    dump.emplace(is_hang(replayed.event));
    run_child(request, launch, ScratchFile());
  }
  dump->read_into(replayed);
  return replayed;
}

/// The suspects run in turn, until one fails as the record says.
Status replay_in_children(Replay request, const capture::Manifest& manifest) {
  const microseconds recorded{static_cast<int64_t>(manifest.event.deadline_ms * 1000)};
  if (!request.deadline) request.deadline = recorded.count() > 0 ? recorded : usual_deadline;
  CoreDump::turn_off();
  // A launch that blocked would outlast any deadline.
  unsetenv("CUDA_LAUNCH_BLOCKING");
  Status status = Status::ok;
  for (size_t each = request.launch.value_or(1) - 1; each < request.launch.value_or(manifest.launches.size());
       ++each) {
    const Replayed replayed = replay_launch(request, manifest, each);
    std::fputs(to_paragraph(manifest, replayed).c_str(), stdout);
    if (replayed.has_failed()) status = Status::failed;
    if (replayed.has_failed() && is_as_recorded(manifest, replayed)) break;
  }
  return status;
}

void check_request(const Replay& request, size_t launches) {
  if (request.launch && (*request.launch < 1 || *request.launch > launches))
    throw Failure(fmt::format("--launch needs a number from 1 to {}", launches));
  if (!request.launch && launches > 1 && (request.is_in_place || !request.with.empty()))
    throw Failure(fmt::format("the capture has {} launches, so choose one with --launch", launches));
  if (request.with.empty()) return;
  std::error_code error;
  const uint64_t size = fs::file_size(request.with, error);
  if (error || size == 0 || size > capture::most_code)
    throw Failure(fmt::format("--with needs a file of code, of 1 GiB at most, not '{}'", request.with));
}

Status serve(const Replay& request) {
  const capture::Reader capture(request.capture);
  const capture::Manifest& manifest = capture.manifest();
  check_request(request, manifest.launches.size());
  if (!request.outcome_file.empty()) serve_parent(request, capture);
  if (!request.is_in_place) {
    const Status status = replay_in_children(request, manifest);
    std::fputs(left_out_rows(manifest).c_str(), stdout);
    return status;
  }
  const size_t launch = request.launch.value_or(1) - 1;
  const Replayed replayed{launch, run_launch(capture, launch, request.with, request.deadline)};
  std::fputs((to_paragraph(manifest, replayed) + left_out_rows(manifest)).c_str(), stdout);
  if (replayed.event.kind == report::Event::Kind::deadline) leave(Status::failed);
  return replayed.has_failed() ? Status::failed : Status::ok;
}

}  // namespace
}  // namespace unstick::cli::replay

namespace unstick::cli {

Status serve_replay(const Replay& request) {
  try {
    return replay::serve(request);
  } catch (const Malformed& failure) {
    throw Failure(fmt::format("can't replay '{}': {}", request.capture, failure.what()));
  } catch (const Failure& failure) {
    // Here that other status says that the launch faulted.
    throw Failure(failure.what(), Status::refused);
  }
}

}  // namespace unstick::cli
