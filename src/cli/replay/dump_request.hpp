#pragma once

#include <chrono>
#include <string>

/// Asking the driver of a child process for a light core dump, by its environment variables.
namespace unstick::cli::replay {

inline constexpr std::chrono::seconds patience_for_dump{30};

/// While this lives, children write their dumps to a directory that only this user can read. The directory
/// goes with this object, or with a signal that ends the process. There is one at a time.
class DumpRequest {
 public:
  enum class When { on_fault, on_trigger };

  explicit DumpRequest(When when);
  DumpRequest(const DumpRequest&) = delete;
  DumpRequest& operator=(const DumpRequest&) = delete;
  ~DumpRequest();

  /// Throws `Malformed`, with the reason, if there is none.
  std::string read() const;

 private:
  std::string failure_;
};

/// The user's own variables would have every child dumped.
void ask_for_no_dump();

/// In a child whose parent has asked for a dump `on_trigger`. The driver ends the process once it has written
/// that.
void trigger_dump();

}  // namespace unstick::cli::replay
