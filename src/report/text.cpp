#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "report/phrases.hpp"
#include "report/render.hpp"
#include "report/signatures.hpp"

namespace unstick::report {
namespace {

using report::describe;

constexpr size_t most_lines = 12;
constexpr size_t most_suspects_shown = 8;

std::string describe(const Suspect& suspect) {
  return describe(suspect.kernel, suspect.grid, suspect.block) + (suspect.in_graph ? ", in a graph" : "") +
         (suspect.count > 1 ? fmt::format(", {} times", suspect.count) : "");
}

std::string describe(const Caller& caller) {
  const std::string function = caller.function.empty() ? "code without symbols" : shortened(caller.function);
  if (!caller.file.empty()) return fmt::format("{} at {}:{}", function, caller.file, caller.line);
  return caller.object.empty() ? function : fmt::format("{} in {}", function, caller.object);
}

std::string describe(const Evidence& evidence) {
  if (evidence.memory == Evidence::Memory::null) return argument_of(evidence) + " is null";
  const char* place = evidence.memory == Evidence::Memory::freed  ? "memory that had been freed"
                      : evidence.memory == Evidence::Memory::host ? "plain host memory"
                                                                  : "the buffer beside the access";
  return fmt::format("argument {} {} {:#x}, which lies in {}", evidence.parameter + 1,
                     evidence.is_whole ? "is" : "holds", evidence.address, place);
}

/// The argument whose buffer the access was beside, if only one kernel can be meant.
const Evidence* argument_beside(const Event& event) {
  for (const Suspect& each : event.suspects) {
    if (each.kernel != event.kernel && each.kernel != event.likely) continue;
    if (each.evidence.size() == 1 && each.evidence[0].memory == Evidence::Memory::beside)
      return each.evidence.data();
  }
  return nullptr;
}

bool has_evidence_row(const Event& event, const Suspect& suspect) {
  return !suspect.evidence.empty() && suspect.evidence.data() != argument_beside(event);
}

size_t lines_in(const std::string& text) { return std::count(text.begin(), text.end(), '\n'); }

/// The suspects that fit in `room` lines, in their order. Those with something against them are chosen first,
/// and then the latest. The likely one is shown last, next to the access.
std::vector<const Suspect*> suspects_to_show(const Event& event, size_t room) {
  std::vector<const Suspect*> all;
  for (const Suspect& each : event.suspects) all.push_back(&each);
  std::reverse(all.begin(), all.end());
  std::stable_partition(all.begin(), all.end(), [&](const Suspect* each) {
    return !each->evidence.empty() || each->kernel == event.kernel;
  });
  std::vector<const Suspect*> shown;
  size_t lines = 0;
  for (const Suspect* each : all) {
    lines += 1 + (each->caller ? 1 : 0) + (has_evidence_row(event, *each) ? 1 : 0);
    const bool needs_note = !event.suspects_complete || each != all.back();
    if (!shown.empty() && (shown.size() == most_suspects_shown || lines + (needs_note ? 1 : 0) > room)) break;
    shown.push_back(each);
  }
  std::sort(shown.begin(), shown.end());
  std::stable_partition(shown.begin(), shown.end(),
                        [&](const Suspect* each) { return each->kernel != event.likely; });
  return shown;
}

/// The short names of the kernels that are not shown, as many as fit on a line.
std::string others(const Event& event, const std::vector<const Suspect*>& shown) {
  constexpr size_t longest_list = 300;
  std::set<std::string> named;
  for (const Suspect* each : shown) named.insert(short_name(each->kernel));
  std::string names;
  for (const Suspect& each : event.suspects) {
    if (!named.insert(short_name(each.kernel)).second) continue;
    if (names.size() > longest_list) return names + " and others";
    names += (names.empty() ? ": " : ", ") + shortened(each.kernel);
  }
  return names;
}

std::string suspect_rows(const Event& event, size_t room) {
  if (event.suspects.empty()) {
    return row("kernel", event.suspects_complete ? "unknown: no launch was seen to be unfinished"
                                                 : "unknown: the unfinished work can't be listed");
  }
  std::string rows;
  std::string_view last_label;
  const auto add = [&](std::string_view label, const std::string& text) {
    rows += row(std::exchange(last_label, label) == label ? "" : label, text);
  };
  const std::vector<const Suspect*> shown = suspects_to_show(event, room);
  const char* usual_label = event.kernel ? "kernel" : "suspects";
  if (!event.suspects_complete) {
    add(usual_label, "(earlier launches, not all of them known)");
  } else if (const size_t hidden = event.suspects.size() - shown.size(); hidden > 0) {
    add(usual_label, fmt::format("({} more, listed by --report{})", hidden, others(event, shown)));
  }
  for (const Suspect* each : shown) {
    const char* label = event.kernel && each->kernel != *event.kernel ? "also lost" : usual_label;
    add(each->kernel == event.likely ? "likely" : label, describe(*each));
    if (each->caller) add("launched", describe(*each->caller));
    if (has_evidence_row(event, *each))
      add(each->evidence.front().is_hint() ? "hint" : "evidence", describe(each->evidence.front()));
  }
  return rows;
}

std::string describe(const Damage& damage) {
  constexpr size_t most_shown = 3;
  std::string text = "perhaps " + counted(damage.count, "buffer", "buffers");
  for (size_t i = 0; i < std::min(damage.listed.size(), most_shown); ++i)
    text += (i == 0 ? ": " : ", ") + describe(damage.listed[i]);
  return damage.count > most_shown ? text + ", and more that --report lists" : text;
}

std::string kept(const Event& event) {
  return fmt::format("in {:.0f} ms; {} ({}) kept", event.recovery_ms,
                     counted(event.buffers_kept, "buffer", "buffers"), in_units(event.bytes_kept));
}

std::string closing_rows(const Event& event) {
  std::string states;
  for (const std::string& each : event.reset) states += (states.empty() ? "" : "; ") + each;
  return (states.empty() ? "" : row("reset", states)) +
         (event.advice.empty() ? "" : row("try", event.advice));
}

std::string fault_rows(const Event& event) {
  const bool is_deadline = event.kind == Event::Kind::deadline;
  std::string rows;
  uint64_t behind = 0;
  for (const Suspect& each : event.suspects) behind += each.queued_behind;
  if (behind > 0) rows += row("dropped", counted(behind, "launch", "launches") + " queued behind");
  if (event.access) rows += row("access", describe(*event.access, argument_beside(event)));
  if (event.assertion) rows += row("assert", describe(*event.assertion));
  if (event.cause != Cause::unknown) rows += row("cause", describe(event.cause));
  if (event.damage.count != 0) rows += row("damaged", describe(event.damage));
  if (is_deadline) {
    rows += row("deadline", fmt::format("{} of running time; the work {}", in_time(event.deadline_ms),
                                        event.stopped ? "has been ended" : "runs on until its context ends"));
  }
  if (!event.why_whole.empty()) rows += row("not sliced", event.why_whole);
  rows += event.recovered ? row("recovered", kept(event) + (is_deadline ? " as the work left them"
                                                                        : " as the fault left them"))
                          : row("stuck", "not recovered: " + event.reason);
  if (const Capture& capture = event.capture; !capture.path.empty()) {
    const std::string missing = counted(capture.left_out.size(), "thing", "things");
    rows +=
        row("captured",
            capture.path + (capture.left_out.empty() ? "" : ", but for " + missing + " that a replay lists"));
  } else if (!capture.failure.empty()) {
    rows += row("captured", "nothing: " + capture.failure);
  }
  if (event.begins_tracing) rows += row("tracing", "is on from now, so that a repeat names its kernel");
  if (event.is_from_other_process) return rows;
  return suspect_rows(event, most_lines - 1 - lines_in(rows + closing_rows(event))) + rows;
}

std::string refusal_rows(const Event& event) {
  std::string rows;
  if (const std::string kernel = event.kernel.value_or("unknown"); event.demand) {
    rows = row("kernel", describe(kernel, event.demand->grid, event.demand->block));
  } else if (event.kernel) {
    rows = row("kernel", shortened(kernel));
  }
  rows += row("why", event.refusal.reason);
  if (!event.action.empty()) rows += row("did", event.action);
  return rows + row("try", event.refusal.fix);
}

std::string request_of(const Shortage& shortage) {
  return shortage.requested ? fmt::format("{}, by {}", in_units(*shortage.requested), shortage.call)
                            : "an unknown amount, by " + shortage.call;
}

std::string shortage_rows(const Shortage& shortage) {
  std::string rows = row("requested", request_of(shortage));
  if (shortage.free) {
    rows += row("free", in_units(*shortage.free) +
                            (shortage.limit       ? ", under a --memory-limit of " + in_units(*shortage.limit)
                             : shortage.is_pinned ? " of the host's memory"
                                                  : ""));
  }
  std::string sizes;
  for (const Buffer& each : shortage.largest)
    sizes += (sizes.empty() ? "; largest " : ", ") + in_units(each.bytes);
  return rows + row("live", fmt::format("{} ({}){}", counted(shortage.live_buffers, "buffer", "buffers"),
                                        in_units(shortage.live_bytes), sizes));
}

std::string gpu_of(const Event& event) {
  return fmt::format("GPU {}{}", event.device, event.rank ? fmt::format(" of rank {}", *event.rank) : "");
}

std::string headline(std::string_view what, const Event& event) {
  return fmt::format("unstick: {} on {} ({})\n", what, gpu_of(event), event.error);
}

const char* memory_of(const Shortage& shortage) {
  return shortage.is_pinned ? "out of pinned memory" : "out of device memory";
}

}  // namespace

std::string to_paragraph(const Event& event) {
  std::string text;
  switch (event.kind) {
    case Event::Kind::drill:
      text = fmt::format("unstick: drill on {}\n", gpu_of(event)) +
             (event.recovered ? row("switched", kept(event)) : row("not done", event.reason));
      break;
    case Event::Kind::fault:
      text = headline(event.description, event) + fault_rows(event);
      break;
    case Event::Kind::deadline:
      text = headline("deadline passed", event) + fault_rows(event);
      break;
    case Event::Kind::launch_refused:
      text = headline(event.kernel || event.demand ? "launch refused" : "code refused", event) +
             refusal_rows(event);
      break;
    case Event::Kind::launch_fitted:
      text = fmt::format("unstick: launch fitted on {}\n", gpu_of(event)) + refusal_rows(event);
      break;
    case Event::Kind::not_sliced:
      text = fmt::format("unstick: a launch held {} for {}, and could not be cut to slices of {}\n",
                         gpu_of(event), in_time(event.ran_ms), in_time(event.slice_ms)) +
             refusal_rows(event);
      break;
    case Event::Kind::out_of_memory:
      text = headline(memory_of(event.shortage), event) + shortage_rows(event.shortage);
      break;
  }
  return text + closing_rows(event);
}

std::string to_clause(const Event& loss) {
  std::string text = fmt::format(
      "{} ({})", loss.kind == Event::Kind::deadline ? "deadline passed" : loss.description, loss.error);
  if (loss.kernel) return printable(text + " in " + shortened(*loss.kernel));
  if (loss.likely) return printable(text + ", probably in " + shortened(*loss.likely));
  std::set<std::string> names;
  for (const Suspect& each : loss.suspects) {
    if (names.size() < most_suspects_shown) names.insert(shortened(each.kernel));
  }
  for (const std::string& each : names)
    text += (each == *names.begin() ? "; the suspects include " : ", ") + each;
  return printable(text);
}

std::string to_summary(const Event& event) {
  const std::string times = counted(event.count, "time", "times");
  if (event.kind == Event::Kind::out_of_memory)
    return fmt::format("{} {}: {}", memory_of(event.shortage), times, request_of(event.shortage));
  const char* outcome = event.kind == Event::Kind::launch_refused  ? "refused"
                        : event.kind == Event::Kind::launch_fitted ? "fitted"
                                                                   : "left whole";
  return fmt::format("{} {} {} ({})", shortened(event.kernel.value_or("code")), outcome, times,
                     event.refusal.cause);
}

}  // namespace unstick::report
