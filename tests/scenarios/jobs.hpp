#pragma once

#include <atomic>
#include <bitset>
#include <cstddef>
#include <deque>
#include <optional>
#include <utility>

/// What a program can know of its own work: the value that each job should give, what each wait covers, and
/// which thread has had an error from which call. Nothing here knows when a fault struck or what it took.
namespace scenario::jobs {

constexpr size_t most_jobs = 1024;
constexpr unsigned unwritten = ~0U;

/// Jobs are numbered as they are made.
using Set = std::bitset<most_jobs>;

/// The jobs that a wait covers.
struct Cover {
  Set all;
  Set offered;  ///< Those that threads other than their own may collect by this wait.
  Set direct;   ///< Those of them that stay so, whatever is queued on other streams.

  /// For an order that CUDA implies, and that the program did not ask for.
  Cover implied() const { return {all, offered, {}}; }

  void add(const Cover& other) {
    all |= other.all;
    offered |= other.offered;
    direct |= other.direct;
  }
};

/// A job computes its value from that of its input, and leaves it in pinned memory.
struct Job {
  size_t number;
  size_t thread;
  const Job* input;
  unsigned expected;
  unsigned* result;
  Set sources;  ///< Itself, its input, and so on.

  unsigned value() const { return std::atomic_ref(*result).load(std::memory_order_relaxed); }
};

class Knowledge {
 public:
  size_t add_thread() {
    threads_.emplace_back();
    return threads_.size() - 1;
  }
  void end_thread(size_t thread) { threads_[thread].has_ended = true; }
  size_t threads() const { return threads_.size(); }

  /// `results` has a word for each job.
  Job& make_job(size_t thread, const Job* input, unsigned amount, unsigned* results) {
    const size_t number = jobs_.size();
    Job job{number, thread, input, amount, results + number, Set().set(number)};
    if (input != nullptr) {
      job.expected += input->expected;
      job.sources |= input->sources;
    }
    return jobs_.emplace_back(job);
  }
  const std::deque<Job>& jobs() const { return jobs_; }

  void add_queued(const Job& job) {
    queued_.set(job.number);
    threads_[job.thread].own.set(job.number);
  }
  const Set& queued() const { return queued_; }

  /// Jobs from before an error, whose threads have had one or have ended, and jobs made from those.
  Set given_up() const {
    Set found;
    for (const Job& job : jobs_) {
      const Thread& thread = threads_[job.thread];
      found[job.number] = thread.has_ended ? (job.sources & before_error_).any() : thread.suspect[job.number];
      if (job.input != nullptr && found[job.input->number]) found.set(job.number);
    }
    return found;
  }

  /// After new work, a wait says nothing to other threads of the jobs that were given up before it: the
  /// program has gone on. Only an event that was recorded earlier still speaks for them.
  void add_new_work(Cover& stream) {
    superseded_ |= given_up();
    stream.direct &= ~superseded_;
  }

  /// The jobs whose values the thread may read once this wait has succeeded, errors aside.
  Set collectable(size_t thread, const Cover& cover) const {
    return (cover.all & threads_[thread].own) | (cover.offered & ~superseded_) | cover.direct;
  }

  /// For a record or a wait by a stream. A thread offers others no job that it has reason to doubt.
  Cover pass_on(size_t thread, const Cover& from) const {
    const Set offered = collectable(thread, from) & ~doubted(thread);
    return {from.all, offered, offered};
  }

  /// Those of `ordered` that the thread may build on, and those that are known to be finished.
  Set inputs(size_t thread, const Set& ordered) const { return (ordered & ~doubted(thread)) | collected_; }

  const Set& own(size_t thread) const { return threads_[thread].own; }

  void add_ignored_wait(size_t thread, const Set& covered) {
    threads_[thread].ignored = threads_[thread].ignored.value_or(Set()) | covered;
  }
  bool has_ignored_a_wait(size_t thread) const { return threads_[thread].ignored.has_value(); }

  /// The error may be one that the thread ignored earlier, so it stands for those waits too.
  void add_error(size_t thread, const Set& covered) {
    Thread& it = threads_[thread];
    it.failed |= covered;
    if (it.ignored) it.failed |= std::exchange(*it.ignored, {});
    it.suspect = it.own;
    before_error_ = queued_;
  }

  /// Reads the values after a wait has succeeded. Returns a job that shows the success to be false, if any.
  const Job* collect(size_t thread, const Cover& cover) {
    const Set read = collectable(thread, cover);
    for (const Job& job : jobs_) {
      if (!read[job.number] || threads_[thread].failed[job.number]) continue;
      if (job.value() == job.expected) {
        collected_.set(job.number);
      } else if (!is_explained(job, threads_[thread])) {
        return &job;
      }
    }
    return nullptr;
  }

 private:
  struct Thread {
    Set own;
    Set suspect;                 ///< Its own jobs at the time of its last error.
    Set failed;                  ///< Covered by a call that gave it the error.
    std::optional<Set> ignored;  ///< Covered by the waits that it has ignored since.
    bool has_ended = false;
  };

  /// A job that did run is wrong only through its input, so an error for that input is an error for the job.
  static bool is_explained(const Job& job, const Thread& thread) {
    if (thread.failed[job.number]) return true;
    return job.value() != unwritten && job.input != nullptr && job.input->value() != job.input->expected &&
           is_explained(*job.input, thread);
  }

  Set doubted(size_t thread) const {
    const Set bad = (threads_[thread].suspect | threads_[thread].failed) & ~collected_;
    Set found;
    for (const Job& job : jobs_) found[job.number] = (job.sources & bad).any();
    return found;
  }

  std::deque<Job> jobs_;
  std::deque<Thread> threads_;
  Set queued_;
  Set collected_;
  Set before_error_;
  Set superseded_;
};

}  // namespace scenario::jobs
