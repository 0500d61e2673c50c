#include "cli/replay/dump_request.hpp"

#include <fcntl.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "support/bytes.hpp"
#include "support/descriptor.hpp"
#include "support/files.hpp"
#include "support/immortal.hpp"

namespace unstick::cli::replay {
namespace {

constexpr const char* dump_on_fault = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION";
constexpr const char* dump_on_trigger = "CUDA_ENABLE_USER_TRIGGERED_COREDUMP";
constexpr const char* pipe_variable = "CUDA_COREDUMP_PIPE";
constexpr std::array ending_signals{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

struct DumpPaths {
  std::string directory, dump, pipe;
};

void remove_dump() {
  const auto& paths = immortal<DumpPaths>();
  unlink(paths.dump.c_str());
  unlink(paths.pipe.c_str());
  rmdir(paths.directory.c_str());
}

void remove_dump_and_end(int signal) {
  remove_dump();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// A signal that is ignored, as under nohup, stays so.
void handle_ending_signals(void (*handler)(int)) {
  for (const int each : ending_signals) {
    if (std::signal(each, handler) == SIG_IGN) std::signal(each, SIG_IGN);
  }
}

}  // namespace

DumpRequest::DumpRequest(When when) {
  const char* parent = std::getenv("TMPDIR");
  std::string directory =
      std::string(parent != nullptr && *parent != '\0' ? parent : "/tmp") + "/unstick-replay-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) {
    failure_ = "there is no temporary directory for a core dump: " + std::generic_category().message(errno);
    return;
  }
  const DumpPaths& paths = immortal<DumpPaths>() = {directory, directory + "/dump", directory + "/pipe"};
  handle_ending_signals(remove_dump_and_end);
  setenv(when == When::on_fault ? dump_on_fault : dump_on_trigger, "1", 1);
  setenv("CUDA_COREDUMP_FILE", paths.dump.c_str(), 1);
  setenv(pipe_variable, paths.pipe.c_str(), 1);
  // Not skip_abort, under which the kernel runs on past its fault.
  setenv("CUDA_COREDUMP_GENERATION_FLAGS",
         "skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory", 1);
}

DumpRequest::~DumpRequest() {
  if (!failure_.empty()) return;
  ask_for_no_dump();
  remove_dump();
  handle_ending_signals(SIG_DFL);
}

std::string DumpRequest::read() const {
  if (!failure_.empty()) throw Malformed(failure_);
  std::string dump = read_file(immortal<DumpPaths>().dump);
  if (dump.empty()) throw Malformed("the driver wrote no core dump");
  return dump;
}

void ask_for_no_dump() {
  for (const char* each : {dump_on_fault, dump_on_trigger, pipe_variable}) unsetenv(each);
}

void trigger_dump() {
  const char* path = std::getenv(pipe_variable);
  if (std::getenv(dump_on_trigger) == nullptr || path == nullptr) return;
  std::signal(SIGPIPE, SIG_IGN);
  // The driver may read through a buffer, so this fills the pipe.
  const std::string lines(size_t{64} << 10, '\n');
  if (const Descriptor pipe(open(path, O_WRONLY | O_NONBLOCK));
      write(pipe.get(), lines.data(), lines.size()) <= 0)
    return;
  std::this_thread::sleep_for(patience_for_dump);
}

}  // namespace unstick::cli::replay
