#pragma once

#include "driver/api.hpp"
#include "driver/instance.hpp"

/// When to switch instance, when not to, and what to tell the user. All for a thread outside the door.
namespace unstick::recovery {

/// A call to the instance of generation `seen` returned a sticky error. True if it is worth making again.
bool recover(driver::Generation seen, CUresult error);

/// Whether a fault has been left sticky.
bool is_stuck();

uint64_t recoveries();

/// Why a fault would be left sticky, as far as that is known without asking the driver; empty if it is not.
std::string known_reason_to_decline();

/// The program has ended a context of a stuck instance: to get the GPU back, or because it is about to exit.
/// If no context is left, the switch is put off until a call needs it.
void ask_for_restart();

/// Makes that switch, if one is due and the process is not exiting. True if the GPU is not stuck afterwards.
bool restart();

/// The program has queued work. If a restart has made that possible, the user is told.
void announce_restart();

/// How often that has been tried. It rises before the GPU stops being stuck.
uint64_t restarts();

/// Rehearses a switch, if one is due.
void note_good_wait();

enum class Restart { none, due, unannounced };

namespace detail {
inline std::atomic<CUresult> stranded = CUDA_SUCCESS;
inline std::atomic<Restart> restart = Restart::none;
}  // namespace detail

inline Restart pending_restart() { return detail::restart.load(std::memory_order_acquire); }

/// The error that stands in for the driver's own, after a switch that failed halfway.
inline CUresult stranded_error() { return detail::stranded.load(std::memory_order_relaxed); }

}  // namespace unstick::recovery
