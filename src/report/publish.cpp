#include "report/publish.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "options/settings.hpp"
#include "report/render.hpp"
#include "support/descriptor.hpp"

namespace unstick::report {
namespace {

// One write(2) for the whole text, so that the events of several processes don't interleave; and no
// stdio, whose locks a thread of the program may hold.
bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, text.data(), text.size()));
    if (written < 0) return false;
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
