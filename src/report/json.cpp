#include <fmt/core.h>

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

void add_blame(const Event& event, Json& line) {
  line["error"] = event.error;
  line["kernel"] = event.kernel ? Json(*event.kernel) : Json();
  line["suspects"] = Json::array();
  line["launches"] = Json::array();
  for (const Suspect& suspect : event.suspects) {
    Json& names = line["suspects"];
    if (std::find(names.begin(), names.end(), suspect.kernel) == names.end()) names.push_back(suspect.kernel);
    line["launches"].push_back(
        {{"kernel", suspect.kernel}, {"grid", suspect.grid}, {"block", suspect.block}, {"count", suspect.count}});
  }
  line["suspects_complete"] = event.suspects_complete;
}

}  // namespace

std::string to_json_line(const Event& event) {
  Json line{{"version", format_version},
            {"event", event.kind == Event::Kind::fault ? "fault" : "drill"},
            {"time", utc_timestamp(event.time)},
            {"pid", event.pid},
            {"device", event.device}};
  if (event.kind == Event::Kind::fault) add_blame(event, line);
  line["recovered"] = event.recovered;
  if (event.recovered) {
    line["recovery_ms"] = std::round(event.recovery_ms * 10) / 10;
    line["buffers_kept"] = event.buffers_kept;
    line["bytes_kept"] = event.bytes_kept;
    if (!event.reset.empty()) line["reset"] = event.reset;
  } else {
    line["reason"] = event.reason;
  }
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace unstick::report
