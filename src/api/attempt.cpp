#include <fmt/core.h>

#include "api/deadline.hpp"
#include "api/protection.hpp"
#include "api/saved_copy.hpp"
#include "recovery/runtime.hpp"

namespace unstick::api {
namespace {

using PieceFailure = AttemptStream::PieceFailure;

constexpr unsigned most_retries = 1000;
constexpr size_t most_buffers = 100'000;

std::optional<PieceFailure> save(const AttemptStream& work_stream, const SavedCopy& copy) {
  if (copy.is_empty()) return std::nullopt;
  CUresult queued = CUDA_SUCCESS;
  std::optional<PieceFailure> setback = work_stream.run([&] { return queued = copy.save(); });
  if (queued == CUDA_ERROR_INVALID_VALUE && !setback->failure.is_loss())
    throw invalid("a buffer runs past the end of its memory");
  return setback;
}

/// Empty if the rollback succeeds, and otherwise why not. The wait for the copies also reports to this thread
/// any other work that was lost from the stream.
std::string roll_back(const AttemptStream& work_stream, const SavedCopy& copy) {
  // Other threads' faults may take the copies, too.
  constexpr int most_tries = 100;
  if (work_stream.has_ended() || !copy.is_all_there()) return "one of them has been freed";
  for (int tries = 1;; ++tries) {
    const std::optional<PieceFailure> setback = work_stream.run([&] { return copy.restore(); });
    if (!setback) return "";
    if (recovery::runtime().is_stuck()) return "the GPU is not usable";
    if (!setback->failure.is_loss() || tries == most_tries) return setback->failure.message;
  }
}

void run_attempt(const AttemptStream& work_stream, const SavedCopy& copy, unsigned retries,
                 FunctionRef<int()> work) {
  for (bool is_saved = false;; --retries) {
    std::optional<PieceFailure> setback = is_saved ? std::nullopt : save(work_stream, copy);
    is_saved = !setback;
    if (is_saved) setback = work_stream.run_work(work);
    if (!setback) return;

    const std::string obstacle = !is_saved             ? ""
                                 : setback->may_run_on ? "the work can't be waited for"
                                                       : roll_back(work_stream, copy);
    const std::optional<Failure> other = work_stream.other_lost_work();
    Failure failure = other && !setback->failure.is_loss() ? *other : setback->failure;
    if (!obstacle.empty() && !copy.is_empty()) {
      failure.status = UNSTICK_NOT_ROLLED_BACK;
      failure.message += "; the buffers could not be put back: " + obstacle;
    }
    if (retries == 0 || !driver::is_sticky(setback->loss) || other || !obstacle.empty())
      throw std::move(failure);
  }
}

}  // namespace

UNSTICK_EXPORT unstick_status unstick_attempt(const unstick_buffer* buffers, size_t count, CUstream stream,
                                              unsigned retries, double deadline, unstick_work work,
                                              void* user) {
  return at_boundary([&] {
    if (work == nullptr) throw invalid("the work is null");
    if (buffers == nullptr && count != 0) throw invalid("the list of buffers is null");
    if (count > most_buffers)
      throw invalid(fmt::format("there can be 100,000 buffers at most, not {}", count));
    if (retries > most_retries)
      throw invalid(fmt::format("there can be 1,000 retries at most, not {}", retries));
    const auto length = deadline != UNSTICK_USUAL_DEADLINE
                            ? std::optional(checked_length(deadline, "the deadline"))
                            : std::nullopt;
    require_protection();

    const AttemptStream work_stream(stream);
    const SavedCopy copy({buffers, count}, work_stream);
    std::optional<OwnDeadline> own_deadline;
    if (length) own_deadline.emplace(*length);
    run_attempt(work_stream, copy, retries, [&] { return work(user); });
  });
}

}  // namespace unstick::api
