/* unstick's C interface. A program that links this library is protected as if by `unstick run`, and takes its
 * options from the UNSTICK_ variables. Any thread may call any function. The manual is docs/c.md.
 *
 * Later releases only add: functions, values of the enumerations, and fields at the end of a structure. */
#ifndef UNSTICK_UNSTICK_H
#define UNSTICK_UNSTICK_H

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming) */

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct CUstream_st; /* What cudaStream_t and CUstream point to. */
struct CUfunc_st;   /* And cudaFunction_t and CUfunction. */

/* Errors */

typedef enum unstick_status {
  UNSTICK_OK = 0,
  UNSTICK_FAULT = 1,   /* A kernel faulted, and the work was lost. */
  UNSTICK_TIMEOUT = 2, /* A kernel outlasted its deadline or a watchdog, and the work was lost. */
  UNSTICK_OUT_OF_MEMORY = 3,
  UNSTICK_LAUNCH_REFUSED = 4,
  UNSTICK_CANCELLED = 5,        /* By the progress callback. */
  UNSTICK_INVALID_ARGUMENT = 6, /* No work has been started. */
  UNSTICK_UNPROTECTED = 7,      /* unstick can't do that in this process. No work has been started. */
  UNSTICK_NOT_ROLLED_BACK = 8,  /* An attempt failed, and its buffers could not be put back. */
  UNSTICK_FAILED = 9            /* Any other error of CUDA's, or of the callback's own. */
} unstick_status;

/* One thing that unstick has reported. */
typedef struct unstick_event {
  uint64_t number;    /* 1 for the process's first. */
  const char* kind;   /* "fault", "deadline", "launch_refused" and so on, as in the report. */
  const char* error;  /* Such as "CUDA_ERROR_ILLEGAL_ADDRESS"; null if there was none. */
  const char* kernel; /* Demangled; null unless the kernel is certain. */
  const char* text;   /* The paragraph for people. */
  const char* json;   /* The line for the report, with every detail. */
  int device;
  int recovered; /* Whether the program was moved to a working GPU. */
} unstick_event;

/* Why this thread's last failed call failed, and the event behind that, or null. Both are valid until another
 * of its calls fails. */
const char* unstick_error_message(void);
const unstick_event* unstick_error_event(void);

/* Events and health */

/* The process's latest event, or null. Valid until this thread calls this again. */
const unstick_event* unstick_last_event(void);

/* Has `listener` called for each later event, in order, by a thread of unstick's own on which CUDA may be
 * used. The event is valid during the call. */
typedef void (*unstick_listener)(void* user, const unstick_event* event);
unstick_status unstick_subscribe(unstick_listener listener, void* user);

/* Waits for a call of the listener that is under way, unless called from a listener. */
unstick_status unstick_unsubscribe(unstick_listener listener, void* user);

typedef enum unstick_state {
  UNSTICK_STATE_READY = 0,
  UNSTICK_STATE_RECOVERING = 1, /* CUDA calls wait until that is over. */
  UNSTICK_STATE_STUCK = 2,      /* A fault has been left sticky. */
  UNSTICK_STATE_UNPROTECTED = 3 /* unstick_error_message() then says why. */
} unstick_state;

/* Waits for nothing and doesn't touch the GPU. `recoveries` may be null; it gets the count so far. */
unstick_state unstick_health(uint64_t* recoveries);

/* Why a fault would be left sticky if it came now; null if nothing is known that would cause that. Waits
 * for nothing and doesn't touch the GPU. The text is valid until this thread calls this again. */
const char* unstick_would_decline(void);

/* Work */

#define UNSTICK_USUAL_DEADLINE HUGE_VAL

typedef struct unstick_buffer {
  void* data; /* Device memory. */
  size_t bytes;
} unstick_buffer;

/* Queues or does some GPU work, and returns 0, or any other number (such as CUDA's error) if it failed. */
typedef int (*unstick_work)(void* user);

/* Runs `work` and waits for all that it queued. If that fails, `buffers` are put back as they were, and after
 * a fault or a timeout it is run again, up to `retries` times (at most 1,000). The buffers are saved in the
 * order of `stream`. Each launch may run for `deadline` seconds. */
unstick_status unstick_attempt(const unstick_buffer* buffers, size_t count, struct CUstream_st* stream,
                               unsigned retries, double deadline, unstick_work work, void* user);

/* Queues the work for the items from `begin` up to `end`. Returns as `unstick_work` does. */
typedef int (*unstick_chunk)(void* user, uint64_t begin, uint64_t end);

/* Returns 0 to go on, and anything else to cancel. */
typedef int (*unstick_progress)(void* user, uint64_t done, uint64_t count);

/* Calls `launch` on consecutive ranges of `count` items, each sized to take less than `budget` seconds, and
 * waits for each. `progress` may be null. */
unstick_status unstick_for_each_chunk(uint64_t count, double budget, struct CUstream_st* stream,
                                      unstick_chunk launch, unstick_progress progress, void* user);

/* Gives a deadline to each launch that this thread makes, or with `all_threads` any thread, until this thread
 * calls unstick_end_deadline(). Pairs of them nest. */
unstick_status unstick_begin_deadline(double seconds, int all_threads);

/* Also waits for the current context, if there is one, and returns how that ended. */
unstick_status unstick_end_deadline(void);

/* Limits */

typedef struct unstick_limits {
  int multiprocessors;
  int threads_per_block;
  int block[3];
  int grid[3];
  int registers_per_block;
  int has_watchdog;
  size_t shared_bytes; /* For each block. */
  size_t shared_bytes_opt_in;
  size_t constant_bytes;
  size_t total_bytes; /* No more than the memory limit. */
  double slice;       /* The seconds that a launch should stay within; infinite if there is no budget. */
  double deadline;    /* The seconds that this thread's next launch may take; infinite if there is none. */
} unstick_limits;

/* `size` is sizeof(unstick_limits). */
unstick_status unstick_device_limits(int device, unstick_limits* limits, size_t size);

/* The most threads that a block of `kernel` can have in the current context, if each needs so many bytes of
 * dynamic shared memory. */
unstick_status unstick_largest_block(struct CUfunc_st* kernel, size_t shared_bytes_per_thread, int* threads);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#endif
