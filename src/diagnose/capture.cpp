#include "diagnose/capture.hpp"

#include "diagnose/launch_details.hpp"
#include "diagnose/reachable.hpp"
#include "image/image.hpp"
#include "objects/code/constants.hpp"
#include "objects/code/textures.hpp"
#include "objects/core/uncarried.hpp"
#include "options/settings.hpp"
#include "report/publish.hpp"
#include "report/render.hpp"
#include "report/signatures.hpp"
#include "report/words.hpp"

namespace unstick::diagnose {
namespace {

using objects::LaunchDetails;

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// The cubin that the GPU ran, which is often a small part of a fat binary; or else the whole image.
std::string image_for(const objects::Code& code, unsigned architecture) {
  const std::string_view whole = code.image.parts().front();
  try {
    if (std::optional<std::string> cubin = ptx::cubin_for(whole, architecture)) return std::move(*cubin);
  } catch (const Malformed&) {
    // The driver will choose again.
  }
  return std::string(whole);
}

/// The compiler's own hold text and tables, which belong with the code.
bool is_programs(const ptx::Variable& variable) {
  return !variable.name.starts_with('$') && !variable.name.starts_with("__unnamed_");
}

class Capture {
 public:
  /// A context of `instance` on `device` must be current.
  Capture(const driver::Instance& instance, CUdevice device, const report::Event& event,
          bool knows_all_suspects)
      : device_(device),
        memory_(manifest_, instance, device),
        writer_(options::report_path(options::settings().capture, getpid())) {
    manifest_.event = event;
    std::array<char, 256> name{};
    DRIVER(cuDeviceGetName).in(instance).or_throw(name.data(), name.size() - 1, device);
    DRIVER(cuCtxGetLimit).in(instance).or_throw(&manifest_.stack_bytes, CU_LIMIT_STACK_SIZE);
    DRIVER(cuCtxGetLimit).in(instance).or_throw(&manifest_.heap_bytes, CU_LIMIT_MALLOC_HEAP_SIZE);
    manifest_.gpu = name.data();
    manifest_.architecture = driver::architecture_of(device);
    if (!knows_all_suspects)
      leave_out_suspect(
          "work that is not known, as when a graph is updated or destroyed before its launch has finished");
  }

  void add_launch(const objects::LaunchRecord& record) {
    const LaunchDetails* details = record.details.get();
    const std::shared_ptr<objects::Code> code = details != nullptr ? details->code.lock() : nullptr;
    const std::string name = report::short_name(report::demangled(*record.launch.kernel));
    if (!code) return leave_out_suspect(name + ", whose code or arguments are not known");
    if (!seen_.emplace(record.launch.kernel, record.launch.grid, record.launch.block, details->arguments)
             .second)
      return;
    if (manifest_.launches.size() == capture::most_launches)
      return leave_out_suspect("the suspects past the first " + std::to_string(capture::most_launches));
    if (details->kernel->is_collective) return leave_out_suspect(name + ", which needs other ranks");
    const objects::Context* context = details->context != nullptr ? details->context : first_context();
    if (context != nullptr && context->device() != device_)
      return leave_out_suspect(name + ", which is on another GPU");
    const std::optional<uint64_t> index = add_code(*code, context);
    if (!index) return leave_out_suspect(name + ", whose code is too large");

    capture::Launch& launch = manifest_.launches.emplace_back(
        capture::Launch{*record.launch.kernel, *index, record.launch.grid, record.launch.block,
                        details->cluster, details->shared_bytes, details->is_cooperative});
    for (const auto [offset, size] : *details->kernel->known_parameters())
      launch.arguments.push_back(details->arguments.substr(offset, size));
    for (size_t at = 0; at + sizeof(uint64_t) <= details->arguments.size(); at += sizeof(uint64_t)) {
      auto word = load_unaligned<uint64_t>(&details->arguments[at]);
      memory_.add_pointer(word);
      if (objects::constants::resolve(word) != nullptr)
        leave_out("the address of a constant, which is an argument");
    }
    if (manifest_.launches.size() == 1) textures_context_ = context;
  }

  void finish(report::Event& event) {
    if (manifest_.launches.empty())
      throw std::runtime_error(manifest_.left_out.empty() ? "no launch is a suspect"
                                                          : "it would lack " + manifest_.left_out.front());
    // A texture is a small number, which can't be told from other data.
    for (const auto& [number, texture] : objects::textures::all_in(textures_context_))
      add_texture(number, texture);
    // The report comes only afterwards, and the process may be ended meanwhile.
    memory_.save(writer_, [&] { report::say("saving a capture of " + report::to_clause(event)); });
    for (const objects::RecoveryBlocker& each : objects::uncarried::blockers()) leave_out(each.what);
    event.capture.path = writer_.finish(manifest_);
    event.capture.left_out = manifest_.left_out;
  }

 private:
  void leave_out(const std::string& what) {
    if (std::count(manifest_.left_out.begin(), manifest_.left_out.end(), what) == 0)
      manifest_.left_out.push_back(what);
  }

  void leave_out_suspect(const std::string& what) {
    manifest_.has_all_suspects = false;
    leave_out(what);
  }

  const objects::Context* first_context() const {
    for (const objects::Context* each : objects::Context::all_active()) {
      if (each->device() == device_) return each;
    }
    return nullptr;
  }

  /// Returns its index, unless there is no room.
  std::optional<uint64_t> add_code(objects::Code& code, const objects::Context* context) {
    if (const auto known = indexes_.find({&code, context}); known != indexes_.end()) return known->second;
    const std::string image = image_for(code, manifest_.architecture);
    // Half of the room is for constants, of which a module has 64 KiB at most.
    if (code_bytes_ + image.size() > capture::most_code / 2) return std::nullopt;
    code_bytes_ += image.size();
    capture::Code& saved = manifest_.codes.emplace_back();
    writer_.add_whole(saved.image, image);
    add_variables(code, context, saved);
    return indexes_[{&code, context}] = manifest_.codes.size() - 1;
  }

  void add_variables(objects::Code& code, const objects::Context* context, capture::Code& saved) {
    const std::vector<const objects::Placement*> all = objects::Code::all_placements();
    const auto found = std::find_if(all.begin(), all.end(), [&](const objects::Placement* each) {
      return &each->context() == context && &each->prepared() == code.any_prepared().get();
    });
    const objects::Placement* placement = found != all.end() ? *found : nullptr;
    // The loader fills in such a variable again, with addresses of its own.
    const auto is_loaders = [&](const std::string& name) {
      const bool is_so = placement != nullptr && placement->holds_loaded_address(name);
      if (is_so)
        leave_out("changes to " + report::demangled(name) +
                  ", which holds the address of a function or a constant");
      return is_so;
    };
    for (const auto& each : objects::constants::all()) {
      if (&each->code() != &code || &each->context() != context || each->mirrored().empty() ||
          is_loaders(each->name()))
        continue;
      writer_.add_whole(saved.constants.emplace_back(capture::Constant{each->name()}).value,
                        each->mirrored());
      memory_.scan(each->mirrored());
    }
    if (placement == nullptr) return;
    for (const ptx::Variable& each : placement->prepared().state.globals) {
      const std::optional<Range> range = placement->find(each.name);
      if (!range || range->size == 0 || !is_programs(each) || is_loaders(each.name)) continue;
      saved.variables.push_back({each.name, *range});
      memory_.add_pointer(range->start);
    }
  }

  void add_texture(uint64_t number, const objects::textures::Texture& texture) {
    CUDA_RESOURCE_DESC resource = texture.resource;
    std::optional<capture::Array> array;
    if (resource.resType == CU_RESOURCE_TYPE_ARRAY || resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
      const objects::Array* level =
          resource.resType == CU_RESOURCE_TYPE_ARRAY
              ? objects::registry<objects::Array>().find({resource.res.array.hArray})
              : nullptr;
      const objects::Mipmap* whole =
          level != nullptr ? level->whole.get()
                           : objects::registry<objects::Mipmap>().find({resource.res.mipmap.hMipmappedArray});
      if (whole == nullptr) return;
      array = {whole->memory, bytes_of(whole->shape()), whole->levels(), level != nullptr ? level->level : 0};
      resource.res = {};
    }
    // A pitched resource begins as a linear one does.
    memory_.add_pointer(array ? array->address : resource.res.linear.devPtr);
    manifest_.textures.push_back({number, bytes_of(resource),
                                  texture.sampling ? bytes_of(*texture.sampling) : "",
                                  texture.view ? bytes_of(*texture.view) : "", array});
  }

  const CUdevice device_;
  capture::Manifest manifest_;
  ReachableMemory memory_;
  capture::Writer writer_;  // Its threads use those two.
  std::map<std::pair<const objects::Code*, const objects::Context*>, uint64_t> indexes_;
  uint64_t code_bytes_ = 0;
  std::set<std::tuple<const std::string*, report::Shape, report::Shape, std::string>> seen_;
  const objects::Context* textures_context_ = nullptr;
};

std::vector<Candidate> likeliest_first(std::vector<Candidate> all, const report::Event& event) {
  // The markers have put a hung graph's running kernel first.
  if (event.kind == report::Event::Kind::deadline) return all;
  std::stable_partition(all.begin(), all.end(), [](const Candidate& each) { return each.is_changed_node; });
  if (event.access)
    std::stable_partition(all.begin(), all.end(),
                          [](const Candidate& each) { return each.record.pointers.count != 0; });
  std::stable_partition(all.begin(), all.end(), [&](const Candidate& each) {
    return report::demangled(*each.record.launch.kernel) == (event.kernel ? event.kernel : event.likely);
  });
  return all;
}

}  // namespace

void save_capture(const Candidates& suspects, const driver::Instance& instance,
                  const std::map<CUdevice, CUcontext>& contexts, report::Event& event) {
  try {
    const std::vector<Candidate> in_order = likeliest_first(suspects.all, event);
    const LaunchDetails* first = in_order.empty() ? nullptr : in_order.front().record.details.get();
    const CUdevice device =
        first != nullptr && first->context != nullptr ? first->context->device() : event.device;
    const driver::ScopedContext scope(contexts.at(device), instance);
    Capture capture(instance, device, event, suspects.is_complete);
    for (const Candidate& each : in_order) capture.add_launch(each.record);
    capture.finish(event);
  } catch (const std::exception& failure) {
    event.capture.failure = failure.what();
  }
}

}  // namespace unstick::diagnose
