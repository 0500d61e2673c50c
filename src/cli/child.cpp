#include "cli/child.hpp"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <optional>
#include <system_error>
#include <thread>

#include "cli/failure.hpp"

namespace unstick::cli {
namespace {

Failure cannot(const std::string& action, int error) {
  return Failure("can't " + action + ": " + std::generic_category().message(error), Status::failed);
}

pid_t spawn_self(std::vector<std::string> arguments, const ScratchFile& output, const ScratchFile& errors) {
  arguments.insert(arguments.begin(), "unstick");
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, "/proc/self/exe", &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw cannot("start a child process", error);
  return child;
}

/// The child's wait status, or nothing if the child is still running.
std::optional<int> wait_for(pid_t child, std::chrono::seconds patience) {
  const auto end = std::chrono::steady_clock::now() + patience;
  do {
    int status = 0;
    const pid_t ended = waitpid(child, &status, WNOHANG);
    if (ended < 0) throw cannot("wait for a child process", errno);
    if (ended == child) return status;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  } while (std::chrono::steady_clock::now() < end);
  return std::nullopt;
}

std::string failure_of(pid_t child, std::chrono::seconds patience) {
  const std::optional<int> status = wait_for(child, patience);
  if (!status) {
    kill(child, SIGKILL);
    // A process that is stuck inside the kernel's driver outlives even SIGKILL.
    const bool is_gone = wait_for(child, std::chrono::seconds(10)).has_value();
    return fmt::format("hung for {} s and {}", patience.count(),
                       is_gone ? "was killed" : fmt::format("can't be killed (pid {})", child));
  }
  if (WIFSIGNALED(*status)) {
    return fmt::format("died of signal {} ({})", WTERMSIG(*status), strsignal(WTERMSIG(*status)));
  }
  return WEXITSTATUS(*status) != 0 ? fmt::format("exited with status {}", WEXITSTATUS(*status)) : "";
}

}  // namespace

ScratchFile::ScratchFile() : file_(memfd_create("unstick", 0)) {
  if (!file_) throw cannot("make a scratch file", errno);
}

std::string ScratchFile::path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

std::vector<std::string> ScratchFile::lines() const {
  std::ifstream file(path());
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

ChildOutcome run_self(std::vector<std::string> arguments, std::chrono::seconds patience) {
  // If whatever started us ignored the signal, children would vanish with their statuses.
  std::signal(SIGCHLD, SIG_DFL);
  const ScratchFile output;
  const ScratchFile errors;
  const pid_t child = spawn_self(std::move(arguments), output, errors);
  return {failure_of(child, patience), output.lines(), errors.lines()};
}

}  // namespace unstick::cli
