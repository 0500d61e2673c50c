#pragma once

#include <optional>

#include "objects/core/context.hpp"

/// Events that are shared by IPC. The driver's own end with its instance, and can't say that their work was
/// lost. So each process has a board in shared memory, which those that open its events map too.
///
/// A record takes an idle word of the board, and has its stream raise that word by one. The event's slot
/// names its latest record. A word whose record was lost gets the error instead, and is never raised or used
/// again. Whatever can fail throws `driver::Failure`.
namespace unstick::objects {

class EventBoard;

struct SharedRecord {
  /// Success once the work has finished, and its error if it was lost or its process has ended.
  CUresult status() const;

  /// Whether this process made the record.
  bool is_own() const;

  void mark_lost(CUresult error) const;

  /// The word's address, which streams can use from now on. `context` must be current.
  CUdeviceptr address_in(Context& context) const;

  std::shared_ptr<EventBoard> board;
  uint16_t recorder;
  uint16_t word;
  uint32_t value;  ///< What the word is raised to.
};

class SharedEvent {
 public:
  static std::shared_ptr<SharedEvent> create();

  /// Null for a handle that is the driver's own.
  static std::shared_ptr<SharedEvent> open(const CUipcEventHandle& handle);

  SharedEvent(std::shared_ptr<EventBoard> board, uint32_t slot) : board_(std::move(board)), slot_(slot) {}
  SharedEvent(const SharedEvent&) = delete;
  SharedEvent& operator=(const SharedEvent&) = delete;
  ~SharedEvent();

  CUipcEventHandle handle() const;

  /// The caller must have the word raised, or mark the record as lost.
  SharedRecord record();

  std::optional<SharedRecord> latest() const;

 private:
  const std::shared_ptr<EventBoard> board_;
  const uint32_t slot_;
};

}  // namespace unstick::objects
