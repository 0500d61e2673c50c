#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <string>
#include <vector>

namespace scenario {

/// The promises about lost work, as rules over the order that CUDA gives to work. It doesn't predict
/// results; it judges them. Stream 0 is the legacy one, and all others but the last two block on it.
class Model {
 public:
  static constexpr size_t threads = 3;
  static constexpr size_t streams = 5;
  static constexpr size_t events = 2;
  static constexpr size_t most_work = 256;

  /// Pieces of work, numbered as they were queued.
  using Set = std::bitset<most_work>;

  struct Scope {
    enum { stream, event, context } kind;
    size_t index = 0;
  };

  static bool is_blocking(size_t stream) { return stream + 2 < streams; }

  size_t next_work() const { return work_.size(); }

  /// Work whose running can be seen. A kernel that faults is such work, and never runs.
  void queue(size_t stream) {
    visible_.set(next_work());
    append(stream, {});
  }

  void record(size_t event, size_t stream) {
    append(stream, {});
    recorded_[event] = {ahead_[stream], own_[stream]};
  }

  void wait_event(size_t stream, size_t event) {
    if ((recorded_[event].ahead & doubtful_).any()) dropping_[stream] = true;
    append(stream, recorded_[event].ahead);
  }

  /// From here on, any work that no good wait has covered may be reported lost.
  void fault_noticed() {
    for (size_t stream = 0; stream < streams; ++stream) {
      const Set unfinished = own_[stream] & ~finished_;
      doubtful_ |= unfinished;
      dropping_[stream] = dropping_[stream] || unfinished.any();
      for (Set& told : told_) told &= ~unfinished;
    }
  }

  /// Returns the promise that this outcome breaks, if any.
  std::string wait(size_t thread, Scope scope, bool failed, const Set& ran) {
    const Cover cover = cover_of(scope);
    if (!failed) {
      finished_ |= cover.own;
      const Set missing = cover.ahead & visible_ & ~ran;
      if ((missing & ~excused_[thread]).any()) return "a false success";
      return (missing & ~doubtful_).any() ? "work was dropped that no fault had touched" : "";
    }
    const Set reach =
        cover.ahead | (scope.kind == Scope::stream && is_blocking(scope.index) ? ahead_[0] : Set());
    // An event shares the loss of its stream, and so also tells of what has been dropped for that loss since.
    const Set since = scope.kind == Scope::event && (reach & doubtful_).any() ? ~excused_[thread] : Set();
    if (((reach | since) & doubtful_ & ~told_[thread]).none()) return "an error that the thread was not owed";
    told_[thread] |= reach;
    excused_[thread] = all_work();
    before_last_error_ = all_work();
    for (size_t stream = 0; stream < streams; ++stream) {
      if (names(scope, stream)) dropping_[stream] = false;
    }
    return "";
  }

  /// Whether work ran behind some that didn't, with no wait failing between the two being queued.
  bool ran_on_a_failed_result(const Set& ran) const {
    for (size_t i = 0; i < work_.size(); ++i) {
      if (ran[i] && (work_[i] & visible_ & ~ran).any()) return true;
    }
    return false;
  }

 private:
  struct Cover {
    Set ahead;  ///< All that must finish first.
    Set own;    ///< The part that was queued on the streams in question.
  };

  Set all_work() const { return ~(~Set() << work_.size()); }

  static bool names(Scope scope, size_t stream) {
    if (scope.kind != Scope::stream) return scope.kind == Scope::context;
    return scope.index == stream || (scope.index == 0 && is_blocking(stream));
  }

  Cover cover_of(Scope scope) const {
    if (scope.kind == Scope::event) return recorded_[scope.index];
    Cover cover;
    for (size_t stream = 0; stream < streams; ++stream) {
      if (names(scope, stream)) cover = {cover.ahead | ahead_[stream], cover.own | own_[stream]};
    }
    return cover;
  }

  void append(size_t stream, const Set& awaited) {
    const size_t work = next_work();
    ahead_[stream] |= awaited;
    for (size_t other = 0; other < streams; ++other) {
      if (!is_blocking(stream) || !is_blocking(other) || (stream != 0 && other != 0)) continue;
      ahead_[stream] |= ahead_[other];
      dropping_[stream] = dropping_[stream] || dropping_[other];
    }
    work_.push_back(ahead_[stream] & ~before_last_error_);
    ahead_[stream].set(work);
    own_[stream].set(work);
    doubtful_[work] = dropping_[stream];
  }

  std::vector<Set> work_;  ///< For each, the work that it may not run without.
  std::array<Set, streams> ahead_, own_;
  std::array<bool, streams> dropping_{};
  std::array<Cover, events> recorded_;
  std::array<Set, threads> told_;     ///< Covered by a wait of that thread that failed.
  std::array<Set, threads> excused_;  ///< Queued before that thread's last error.
  Set visible_, finished_, doubtful_, before_last_error_;
};

}  // namespace scenario
