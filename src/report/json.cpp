#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>

#include "report/render.hpp"

namespace unstick::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;

std::string utc_timestamp(std::chrono::system_clock::time_point time) {
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch()).count();
  const std::time_t seconds = milliseconds / 1000;
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&seconds, &parts));
  return fmt::format("{}.{:03}Z", text.data(), milliseconds % 1000);
}

// As text, since many readers keep only 53 bits of a number.
std::string in_hex(uint64_t address) { return fmt::format("{:#x}", address); }

Json to_json(const Caller& caller) {
  Json known = Json::object();
  if (!caller.function.empty()) known["function"] = caller.function;
  if (!caller.file.empty()) known["file"] = caller.file;
  if (caller.line != 0) known["line"] = caller.line;
  if (!caller.object.empty()) known["object"] = caller.object;
  return known;
}

Json to_json(const Suspect& suspect) {
  constexpr std::array memories{"freed", "host", "null", "beside"};
  Json launch{
      {"kernel", suspect.kernel}, {"grid", suspect.grid}, {"block", suspect.block}, {"count", suspect.count}};
  if (suspect.in_graph) launch["in_graph"] = true;
  if (suspect.queued_behind != 0) launch["queued_behind"] = suspect.queued_behind;
  if (suspect.caller) launch["launched_from"] = to_json(*suspect.caller);
  for (const Evidence& each : suspect.evidence) {
    launch[each.is_hint() ? "hints" : "evidence"].push_back(
        {{"parameter", each.parameter},
         {"address", in_hex(each.address)},
         {"memory", memories.at(static_cast<size_t>(each.memory))}});
  }
  return launch;
}

void add_kernel(const Event& event, Json& line) {
  line["kernel"] = event.kernel ? Json(*event.kernel) : Json();
}

void add_blame(const Event& event, Json& line) {
  std::vector<std::string> names;
  Json launches = Json::array();
  for (const Suspect& each : event.suspects) {
    if (std::find(names.begin(), names.end(), each.kernel) == names.end()) names.push_back(each.kernel);
    launches.push_back(to_json(each));
  }
  add_kernel(event, line);
  if (event.likely) line["likely"] = *event.likely;
  line["suspects"] = names;
  line["launches"] = std::move(launches);
  line["suspects_complete"] = event.suspects_complete;
  line["traced"] = event.traced;
  if (event.interrupted) line["interrupted"] = true;
  if (event.is_from_other_process) line["from_other_process"] = true;
  if (const std::optional<Assertion>& failed = event.assertion) {
    line["assert"] = {{"file", failed->file},
                      {"line", failed->line},
                      {"function", failed->function},
                      {"condition", failed->condition},
                      {"thread", failed->thread}};
    if (failed->block) line["assert"]["block"] = *failed->block;
  }
  if (event.cause != Cause::unknown) line["cause"] = cause_names.at(static_cast<size_t>(event.cause));
  if (!event.why_whole.empty()) line["why_not_sliced"] = event.why_whole;
}

Json to_json(const Buffer& buffer) {
  return {{"address", buffer.address != 0 ? Json(in_hex(buffer.address)) : Json()}, {"bytes", buffer.bytes}};
}

void add_damage(const Event& event, Json& line) {
  if (const std::optional<Access>& access = event.access) {
    line["access"] = {{"address", in_hex(access->address)}, {"kind", access->is_write ? "write" : "read"}};
    if (access->memory)
      line["access"]["memory"] = access->memory == Evidence::Memory::freed ? "freed" : "host";
    if (access->beside) line["access"]["beside"] = to_json(*access->beside);
  }
  if (event.damage.count == 0) return;
  line["damaged_count"] = event.damage.count;
  for (const Buffer& each : event.damage.listed) line["damaged"].push_back(to_json(each));
}

void add_capture(const Capture& capture, Json& line) {
  if (!capture.path.empty()) line["capture"] = capture.path;
  if (!capture.left_out.empty()) line["capture_left_out"] = capture.left_out;
  if (!capture.failure.empty()) line["why_not_captured"] = capture.failure;
}

void add_outcome(const Event& event, Json& line) {
  line["recovered"] = event.recovered;
  if (event.recovered) {
    line["recovery_ms"] = std::round(event.recovery_ms * 10) / 10;
    line["buffers_kept"] = event.buffers_kept;
    line["bytes_kept"] = event.bytes_kept;
    if (!event.reset.empty()) line["reset"] = event.reset;
  } else {
    line["reason"] = event.reason;
  }
}

void add_refusal(const Event& event, Json& line) {
  add_kernel(event, line);
  line["cause"] = event.refusal.cause;
  line["reason"] = event.refusal.reason;
  line["fix"] = event.refusal.fix;
  if (!event.demand) return;
  line["grid"] = event.demand->grid;
  line["block"] = event.demand->block;
  line["shared_bytes"] = event.demand->shared_bytes;
}

void add_shortage(const Shortage& shortage, Json& line) {
  line["call"] = shortage.call;
  line["memory"] = shortage.is_pinned ? "pinned" : "device";
  if (shortage.requested) line["requested_bytes"] = *shortage.requested;
  if (shortage.free) line["free_bytes"] = *shortage.free;
  if (shortage.limit) line["limit_bytes"] = *shortage.limit;
  line["live_buffers"] = shortage.live_buffers;
  line["live_bytes"] = shortage.live_bytes;
  line["largest"] = Json::array();
  for (const Buffer& each : shortage.largest) line["largest"].push_back(to_json(each));
}

}  // namespace

const char* name_of(Event::Kind kind) {
  constexpr std::array names{"fault",         "deadline",      "drill",     "launch_refused",
                             "out_of_memory", "launch_fitted", "not_sliced"};
  return names.at(static_cast<size_t>(kind));
}

std::string to_json_line(const Event& event) {
  Json line{{"version", format_version},
            {"event", name_of(event.kind)},
            {"time", utc_timestamp(event.time)},
            {"pid", event.pid},
            {"device", event.device}};
  if (event.rank) line["rank"] = *event.rank;
  if (event.kind != Event::Kind::drill && event.kind != Event::Kind::not_sliced) line["error"] = event.error;
  switch (event.kind) {
    case Event::Kind::deadline:
      line["deadline_ms"] = event.deadline_ms;
      line["stopped"] = event.stopped;
      [[fallthrough]];
    case Event::Kind::fault:
      add_blame(event, line);
      add_damage(event, line);
      add_capture(event.capture, line);
      [[fallthrough]];
    case Event::Kind::drill:
      add_outcome(event, line);
      break;
    case Event::Kind::not_sliced:
      add_refusal(event, line);
      line["ran_ms"] = std::round(event.ran_ms * 10) / 10;
      line["slice_ms"] = event.slice_ms;
      break;
    case Event::Kind::launch_fitted:
      line["action"] = event.action;
      [[fallthrough]];
    case Event::Kind::launch_refused:
      add_refusal(event, line);
      line["count"] = event.count;
      break;
    case Event::Kind::out_of_memory:
      add_shortage(event.shortage, line);
      line["count"] = event.count;
      break;
  }
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace unstick::report
