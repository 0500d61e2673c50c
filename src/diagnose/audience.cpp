#include "diagnose/audience.hpp"

#include <algorithm>
#include <optional>

#include "diagnose/callers.hpp"
#include "diagnose/result_use.hpp"
#include "driver/cublas_locks.hpp"
#include "driver/known_libraries.hpp"
#include "driver/nccl.hpp"
#include "driver/pytorch.hpp"
#include "driver/static_runtime.hpp"
#include "driver/xla_callbacks.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::diagnose {
namespace {

namespace known_libraries = driver::known_libraries;
using lost_work::Heed;
using Frames = std::span<const uintptr_t>;

class Callers {
 public:
  explicit Callers(Frames frames) : frames_(frames) {
    if (frames.empty()) return;
    const driver::LoadedObject* caller = code_.at(frames.front());
    is_xla_ = caller != nullptr && driver::xla::is_plugin(*caller);
    if (is_xla_) return;
    runtime_frames_ = count_runtime_frames();
    own_frames_ = frames.subspan(runtime_frames_);
    // Only a file's outermost frame is sure to have a name, so the search is from the outside.
    const driver::LoadedObject* first = own_frames_.empty() ? nullptr : code_.at(own_frames_.front());
    const bool may_be_static =
        first != nullptr && first == caller && first->has_function(known_libraries::is_library_function);
    for (size_t i = frames.size(); i-- > 0 && !library_entry_;) {
      const driver::LoadedObject* object = code_.at(frames[i]);
      if (object == nullptr) continue;
      if (!known_libraries::is_kernel_library(*object) &&
          !(may_be_static && object == first && known_libraries::is_library_function(name_at(frames[i]))))
        continue;
      library_entry_ = name_at(frames[i]);
      library_ = object;
      own_frames_ = frames.subspan(i + 1);
    }
  }

  Audience audience() const {
    if (library_entry_ && !known_libraries::passes_errors_on(*library_entry_))
      return known_libraries::sets_up(*library_entry_) ? Audience::library_set_up : Audience::library;
    if (is_any_near(known_libraries::is_choosing_algorithm)) return Audience::library;
    return is_xla_ ? Audience::xla : Audience::program;
  }

  bool is_allocator() const { return is_any_near(known_libraries::is_in_allocator); }

  bool is_timing_ddp() const { return is_any_near(driver::pytorch::is_timing_ddp); }

  bool is_nccl() const { return library_entry_ && driver::nccl::is_library(*library_, *library_entry_); }

  std::optional<driver::LoadedObject> cublas() const {
    for (size_t i = frames_.size(); i-- > 0;) {
      const driver::LoadedObject* object = code_.at(frames_[i]);
      if (object != nullptr && driver::cublas_locks::is_shared_library(*object)) return *object;
    }
    return library_entry_ && library_entry_->starts_with("cublas") ? std::optional(*library_) : std::nullopt;
  }

  bool is_setting_up() const {
    return library_entry_ && (known_libraries::sets_up(*library_entry_) ||
                              known_libraries::sets_up_at_first_use(*library_entry_));
  }

  Heed heed() const { return heed_of_result(code_, own_frames_, runtime_frames_ != 0 && !library_entry_); }

 private:
  bool is_any_near(bool (*is_so)(const driver::LoadedObject&, uintptr_t)) const {
    constexpr size_t depth = 8;
    const Frames near = own_frames_.first(std::min(own_frames_.size(), depth));
    return std::any_of(near.begin(), near.end(), [&](uintptr_t each) {
      const driver::LoadedObject* object = code_.at(each);
      return object != nullptr && is_so(*object, each);
    });
  }

  std::string_view name_at(uintptr_t returns_to) const {
    const driver::LoadedObject* object = code_.at(returns_to);
    return object != nullptr ? object->function_at(returns_to - 1) : "";
  }

  size_t count_runtime_frames() const {
    constexpr size_t deepest = 8;
    const driver::LoadedObject* object = code_.at(frames_.front());
    size_t count = 0;
    for (size_t i = 0; object != nullptr && i < std::min(frames_.size(), deepest); ++i) {
      if (code_.at(frames_[i]) != object) break;
      if (object->file_name().starts_with("libcudart") ||
          driver::static_runtime::may_hold(*object, frames_[i] - 1))
        count = i + 1;
    }
    return count;
  }

  const driver::LoadedCode code_;
  const Frames frames_;
  bool is_xla_ = false;
  size_t runtime_frames_ = 0;
  Frames own_frames_;
  std::optional<std::string_view> library_entry_;
  const driver::LoadedObject* library_ = nullptr;
};

/// A healthy program asks this too, so the symbols of no large file are read without cause.
bool is_set_up(Frames frames) {
  const driver::LoadedCode code;
  const driver::LoadedObject* caller = frames.empty() ? nullptr : code.at(frames.front());
  return caller != nullptr &&
         (known_libraries::is_kernel_library(*caller) ||
          driver::static_runtime::may_hold(*caller, frames.front() - 1)) &&
         Callers(frames).is_setting_up();
}

Pytorch pytorch_in(Frames frames) {
  const driver::LoadedCode code;
  for (const uintptr_t each : frames) {
    const driver::LoadedObject* object = code.at(each);
    if (object != nullptr && driver::pytorch::is_allocator(*object)) return Pytorch::allocator;
    if (object != nullptr && driver::pytorch::is_cuda_library(*object)) return Pytorch::other;
  }
  return Pytorch::none;
}

template <auto question, class Answer>
struct Answers {
  Mutex<LockKind::audiences> mutex;
  std::map<const objects::CallStack*, Answer> by_stack;
};

template <auto question, class Answer>
Answer ask(Answer otherwise) {
  const objects::CallStack* stack = OwnCalls::depth == 0 ? current_callers(nullptr) : nullptr;
  if (stack == nullptr) return otherwise;
  auto& answers = immortal<Answers<question, Answer>>();
  const std::lock_guard lock(answers.mutex);
  if (const auto known = answers.by_stack.find(stack); known != answers.by_stack.end()) return known->second;
  if constexpr (std::is_member_pointer_v<decltype(question)>) {
    return answers.by_stack[stack] = (Callers(*stack).*question)();
  } else {
    return answers.by_stack[stack] = question(*stack);
  }
}

}  // namespace

Audience current_audience() { return ask<&Callers::audience>(Audience::program); }

bool is_library_setting_up() { return ask<is_set_up>(false); }

bool is_called_by_allocator() { return ask<&Callers::is_allocator>(false); }

bool is_called_by_ddp_timer() { return ask<&Callers::is_timing_ddp>(false); }

bool is_called_by_nccl() { return ask<&Callers::is_nccl>(false); }

std::optional<driver::LoadedObject> calling_cublas() {
  return ask<&Callers::cublas, std::optional<driver::LoadedObject>>(std::nullopt);
}

Pytorch calling_pytorch() { return ask<pytorch_in>(Pytorch::none); }

Heed current_heed() { return ask<&Callers::heed>(Heed::checked); }

}  // namespace unstick::diagnose
