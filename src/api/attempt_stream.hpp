#pragma once

#include <optional>

#include "api/errors.hpp"
#include "lost_work/attempt_scope.hpp"
#include "objects/core/context.hpp"

namespace unstick::api {

/// Gives the thread a current context if it has none, as the runtime's first call would. Throws `Failure`.
void enter_context();

/// A stream on which pieces of work are run to their end. The class calls CUDA as the program does, through
/// the shim.
class AttemptStream {
 public:
  /// Waits for the stream's earlier work. Throws `Failure`, also if that work was lost.
  explicit AttemptStream(CUstream stream);

  CUstream stream() const { return stream_; }
  CUdevice device() const { return context_->device(); }

  /// Whether the stream's context has been reset or destroyed since.
  bool has_ended() const { return context_->lifetime() != lifetime_; }

  /// Set if a wait has since reported to this thread lost work that was not a piece's own. The program must
  /// then get a loss too, or it would take that work for done.
  std::optional<Failure> other_lost_work() const;

  struct PieceFailure {
    Failure failure;
    CUresult loss = CUDA_SUCCESS;  ///< Set if the piece's own work was lost.
    std::optional<lost_work::AttemptScope::CallError> call_error = std::nullopt;
    bool may_run_on = false;  ///< The work could not be waited for.
  };

  /// Runs `piece`, which returns 0 unless it fails, and waits for all that it has queued, on any stream.
  std::optional<PieceFailure> run(FunctionRef<int()> piece) const;

  /// The same for the program's own work, which may rest on the work of an outer attempt, and so fails with
  /// it.
  std::optional<PieceFailure> run_work(FunctionRef<int()> piece) const;

 private:
  CUstream stream_;
  objects::Context* context_ = nullptr;
  uint64_t lifetime_ = 0;
  uint64_t errors_given_ = 0;
};

}  // namespace unstick::api
