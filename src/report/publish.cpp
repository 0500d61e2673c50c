#include "report/publish.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "options/settings.hpp"
#include "report/render.hpp"
#include "support/descriptor.hpp"

namespace unstick::report {
namespace {

/// A write to a pipe with no reader, or past the limit on a file's size, raises a signal that ends a program
/// which would itself have written nothing. This keeps such a signal of the thread's from being delivered.
class WithoutWriteSignals {
 public:
  WithoutWriteSignals() {
    sigemptyset(&own_);
    for (const int each : signals) sigaddset(&own_, each);
    pthread_sigmask(SIG_BLOCK, &own_, &mask_);
    sigset_t pending;
    sigpending(&pending);
    for (const int each : signals) {
      if (sigismember(&pending, each) == 1) sigdelset(&own_, each);
    }
  }
  WithoutWriteSignals(const WithoutWriteSignals&) = delete;
  WithoutWriteSignals& operator=(const WithoutWriteSignals&) = delete;
  ~WithoutWriteSignals() { pthread_sigmask(SIG_SETMASK, &mask_, nullptr); }

  /// For after a write that has failed. Keeps `errno`.
  void discard() const {
    const int error = errno;
    const timespec no_time{};
    if (error == EPIPE || error == EFBIG) TEMP_FAILURE_RETRY(sigtimedwait(&own_, nullptr, &no_time));
    errno = error;
  }

 private:
  static constexpr std::array signals{SIGPIPE, SIGXFSZ};

  sigset_t own_{};  // The signals that were not already pending for the program.
  sigset_t mask_{};
};

// One write(2) for the whole text, so that the events of several processes don't interleave; and no
// stdio, whose locks a thread of the program may hold.
bool write_all(int descriptor, std::string_view text) {
  const WithoutWriteSignals signals;
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, text.data(), text.size()));
    if (written < 0) return signals.discard(), false;
    text.remove_prefix(written);
  }
  return true;
}

Descriptor open_report(const std::string& path) {
  // O_NONBLOCK makes a FIFO with no reader an error and not a hang.
  Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (file) fcntl(file.get(), F_SETFL, O_APPEND);
  return file;
}

std::string cannot_write(const std::string& path) {
  return fmt::format("can't write the report file '{}': {}", path, std::generic_category().message(errno));
}

}  // namespace

void publish(const Event& event) {
  write_all(STDERR_FILENO, to_paragraph(event));
  record(event);
}

void record(const Event& event) {
  const std::string& pattern = options::settings().report;
  if (pattern.empty()) return;
  const std::string path = options::report_path(pattern, event.pid);
  const Descriptor file = open_report(path);
  if (!file || !write_all(file.get(), to_json_line(event))) say(cannot_write(path));
}

void say(std::string_view message) { write_all(STDERR_FILENO, "unstick: " + printable(message) + '\n'); }

void check_writable(const std::string& pattern) {
  if (pattern.empty()) return;
  const std::string path = options::report_path(pattern, getpid());
  struct stat status {};
  const bool existed = stat(path.c_str(), &status) == 0;
  // Opening and closing a FIFO would end its reader's input.
  const bool writable = S_ISFIFO(status.st_mode) ? access(path.c_str(), W_OK) == 0 : bool(open_report(path));
  if (!writable) throw options::BadValue(cannot_write(path));
  // With a file for each process, only those that have something to report leave one.
  if (!existed && path != options::report_path(pattern, 0)) unlink(path.c_str());
}

}  // namespace unstick::report
