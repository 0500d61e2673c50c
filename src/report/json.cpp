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

void add_blame(const Event& event, Json& line) {
  std::vector<std::string> names;
  Json launches = Json::array();
  for (const Suspect& each : event.suspects) {
    if (std::find(names.begin(), names.end(), each.kernel) == names.end()) names.push_back(each.kernel);
    launches.push_back(
        {{"kernel", each.kernel}, {"grid", each.grid}, {"block", each.block}, {"count", each.count}});
  }
  line["error"] = event.error;
  line["kernel"] = event.kernel ? Json(*event.kernel) : Json();
  line["suspects"] = names;
  line["launches"] = std::move(launches);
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
