#include "diagnose/suspect_arguments.hpp"

#include "diagnose/evidence.hpp"
#include "diagnose/log.hpp"
#include "diagnose/trace.hpp"
#include "objects/graphs/executable.hpp"
#include "report/signatures.hpp"
#include "report/words.hpp"

namespace unstick::diagnose {
namespace {

class Collector {
 public:
  void add_running(const objects::LaunchRecord& record) {
    add_if_graph(record.launch);
    add(record.launch, record.pointers);
  }

  void add_unfinished(Timeline& timeline) {
    const Tick finished = std::max<Tick>(objects::finished_before(timeline), 1);
    objects::LaunchLog& log = *timeline.log;
    const std::lock_guard lock(log.mutex);
    found.are_complete &= timeline.unlogged.get() < finished &&
                          (log.latest.size() < entries_kept || log.latest.front().launch.stamp < finished);
    for (size_t i = 0; i < log.launches.size(); ++i) {
      if (log.launches[i].stamp >= finished) add_if_graph(log.launches[i]);
    }
    for (size_t i = 0; i < log.latest.size(); ++i) {
      if (log.latest[i].launch.stamp >= finished) add(log.latest[i].launch, log.latest[i].pointers);
    }
  }

  SuspectArguments found;

 private:
  void add_if_graph(const objects::Launch& launch) {
    found.are_complete &= launch.kernel != nullptr || launch.graph != 0 || launch.met_fault;
    if (launch.graph == 0 || !graphs_.insert(launch.graph).second) return;
    for (objects::NodeLaunch& node : objects::Executable::launches_of(launch.graph)) {
      found.are_complete &= node.function != nullptr;
      if (node.function == nullptr) continue;
      size_t size = node.arguments.size();
      std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, node.arguments.data(),
                                 CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
      objects::Pointers pointers;
      find_pointers(node.function->kernel(), nullptr, extra.data(), pointers);
      add(node.launch, pointers);
    }
  }

  void add(const objects::Launch& launch, const objects::Pointers& pointers) {
    if (pointers.count == 0) return;
    found.are_complete &= pointers.count < pointers.words.size();
    const auto [types, is_new] = types_.try_emplace(launch.kernel);
    if (is_new) types->second = report::parameter_types(report::demangled(*launch.kernel));
    std::vector<Argument>& arguments = found.of_launches.emplace_back();
    for (const objects::Pointers::Word word : std::span(pointers.words).first(pointers.count)) {
      const std::string type = word.parameter < types->second.size() ? types->second[word.parameter] : "";
      arguments.push_back({word.address, type.ends_with(" const*") || type.ends_with(" const volatile*")});
    }
  }

  std::set<uint64_t> graphs_;
  std::map<const std::string*, std::vector<std::string>> types_;  // Of each kernel's parameters.
};

}  // namespace

SuspectArguments suspect_arguments(const std::vector<std::shared_ptr<Timeline>>& timelines) {
  Collector collector;
  if (trace::is_whole()) {
    for (const deadline::Running& each : trace::running()) collector.add_running(each.entry);
  } else {
    for (const auto& timeline : timelines) collector.add_unfinished(*timeline);
  }
  return std::move(collector.found);
}

}  // namespace unstick::diagnose
