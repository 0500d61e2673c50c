#include "objects/code/placement.hpp"

#include "driver/reservation.hpp"
#include "image/unbind_variables.hpp"
#include "support/bytes.hpp"

namespace unstick::objects {
namespace {

template <class Call, class Handle>
std::optional<Range> find_with(Call get_global, Handle loaded, const char* name) {
  CUdeviceptr start = 0;
  size_t size = 0;
  const CUresult result = get_global(&start, &size, loaded, name);
  if (result == CUDA_ERROR_NOT_FOUND) return std::nullopt;
  if (result != CUDA_SUCCESS)
    throw driver::Failure(result, "looking for a variable returned " + driver::error_name(result));
  return Range{start, size};
}

void unload_handle(CUmodule module) { DRIVER(cuModuleUnload)(module); }
void unload_handle(CUlibrary library) { DRIVER(cuLibraryUnload)(library); }

std::map<size_t, uint64_t> read_words(Range memory, const std::set<size_t>& offsets, CUstream stream) {
  std::map<size_t, uint64_t> words;
  if (offsets.empty()) return words;
  const size_t first = *offsets.begin();
  std::string bytes(*offsets.rbegin() + sizeof(uint64_t) - first, '\0');
  DRIVER(cuMemcpyDtoHAsync_v2)
      .or_throw(bytes.data(), memory.start + first, std::min(bytes.size(), memory.size - first), stream);
  DRIVER(cuStreamSynchronize).or_throw(stream);
  for (const size_t offset : offsets) words.emplace(offset, read_at<uint64_t>(bytes, offset - first));
  return words;
}

/// The loader also writes small numbers that stand for functions, and a packed word may hold anything.
bool is_drivers_address(uint64_t word) {
  return word >> 32 != 0 && word >> 47 == 0 && !driver::reservation::overlaps_any({word, 1});
}

const ptx::Variable* variable_named(const std::vector<ptx::Variable>& all, std::string_view name) {
  const auto found =
      std::find_if(all.begin(), all.end(), [&](const ptx::Variable& each) { return each.name == name; });
  return found != all.end() ? &*found : nullptr;
}

bool has_word_in(const std::set<size_t>& words, const ptx::Variable* variable) {
  return variable != nullptr &&
         words.lower_bound(variable->offset) != words.lower_bound(variable->offset + variable->size);
}

}  // namespace

std::optional<Range> find_in_driver(CUmodule module, const char* name) {
  return find_with(DRIVER(cuModuleGetGlobal_v2), module, name);
}

std::optional<Range> find_in_driver(CUlibrary library, const char* name) {
  return find_with(DRIVER(cuLibraryGetGlobal), library, name);
}

Placement::Placement(std::shared_ptr<const PreparedImage> prepared, Context& context)
    : prepared_(std::move(prepared)),
      context_(context),
      loads_prepared_(!prepared_->cubin.empty()),
      why_unplaced_(prepared_->why_unread) {
  const ptx::CubinState& state = prepared_->state;
  if (!loads_prepared_ || state.globals.empty()) return;
  try {
    memory_.emplace(context, state);
  } catch (const driver::Failure& failure) {
    if (may_pass(failure)) throw;
    give_up(failure);
    return;
  }
  std::set<size_t> offsets;
  for (const ptx::Variable& each : state.globals) offsets.insert(each.offset);
  for (const size_t offset : offsets) {
    names_.push_back(ptx::import_name(offset));
    addresses_.push_back(memory_->start() + offset);
  }
  for (const std::string& each : names_) name_pointers_.push_back(each.c_str());
}

void Placement::give_up(const driver::Failure& failure) {
  why_unplaced_ = failure.what();
  loads_prepared_ = false;
  memory_.reset();
}

template <class Handle>
Handle Placement::load_prepared(JitOptions& jit, const driver::Instance& instance) const {
  if (!names_.empty()) {
    jit.add(CU_JIT_GLOBAL_SYMBOL_NAMES, const_cast<const char**>(name_pointers_.data()));
    jit.add(CU_JIT_GLOBAL_SYMBOL_ADDRESSES, const_cast<uint64_t*>(addresses_.data()));
    jit.add(CU_JIT_GLOBAL_SYMBOL_COUNT, as_pointer(names_.size()));
  }
  Handle loaded = nullptr;
  objects::load(loaded, prepared_->cubin.data(), jit, instance);
  return loaded;
}

template <class Handle>
Handle Placement::load(JitOptions& jit, FunctionRef<Handle()> as_given) {
  const driver::ScopedContext scope(context_.driver_handle());
  const auto settled = [&](Handle loaded) {
    try {
      return settle(loaded), loaded;
    } catch (...) {
      unload_handle(loaded);
      throw;
    }
  };
  if (loads_prepared_) {
    try {
      // The compiler has had the options already, and its results are not to be written over.
      JitOptions spent;
      return settled(load_prepared<Handle>(prepared_->is_compiled ? spent : jit, driver::current()));
    } catch (const driver::Failure& failure) {
      if (may_pass(failure) || settled_in_) throw;
      give_up(failure);
    }
  }
  return settled(as_given());
}

template <class Handle>
Handle Placement::load_unsettled(const Image& image, const driver::Instance& instance) const {
  if (!loads_prepared_) return load_as_given<Handle>(image, instance);
  JitOptions jit = prepared_->is_compiled ? JitOptions() : image.options();
  return load_prepared<Handle>(jit, instance);
}

template <class Handle>
void Placement::settle(Handle loaded) {
  if (settled_in_ == driver::generation() || !why_unplaced_.empty() || !prepared_->has_state()) return;
  const driver::ScopedContext scope(context_.driver_handle());
  settle_with([&](const char* name) { return find_in_driver(loaded, name); });
  settled_in_ = driver::generation();
}

void Placement::settle_with(LookUp look_up) {
  const ptx::CubinState& state = prepared_->state;
  CUstream stream = context_.side_stream();
  find_constants(look_up, stream);
  if (!memory_ || (settled_in_ && state.loaded_in_block.empty())) return;

  const bool has_values = state.block.initialised_size != 0;
  const std::optional<Range> values = has_values ? look_up(ptx::initial_values) : std::nullopt;
  // Newer code has two sets of tables, and the driver doesn't say which it goes by.
  const bool is_still_bound = prepared_->architecture >= 100 && look_up(state.globals.front().name.c_str());
  if (is_still_bound || has_values != values.has_value())
    throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "the driver keeps them in the module");
  Words fresh = read_words(values.value_or(Range()), state.loaded_in_block, stream);
  if (settled_in_) {
    mend(fresh, stream);
  } else {
    initialise(values, stream);
  }
  DRIVER(cuStreamSynchronize).or_throw(stream);
  in_block_ = std::move(fresh);
}

void Placement::initialise(std::optional<Range> values, CUstream stream) const {
  const ptx::Block& block = prepared_->state.block;
  if (values)
    DRIVER(cuMemcpyDtoDAsync_v2).or_throw(memory_->start(), values->start, block.initialised_size, stream);
  if (block.size > block.initialised_size)
    DRIVER(cuMemsetD8Async)
        .or_throw(memory_->start() + block.initialised_size, 0, block.size - block.initialised_size, stream);
}

void Placement::mend(const Words& fresh, CUstream stream) const {
  std::map<uint64_t, uint64_t> moved;
  for (const auto& [offset, before] : in_block_) moved.emplace(before, fresh.at(offset));
  const uint64_t start = memory_->start();
  Words words = read_words({start, prepared_->state.block.size}, prepared_->state.loaded_in_block, stream);
  for (auto& [offset, value] : words) {
    // A kernel may have put another of the module's functions there.
    const auto other = moved.find(value);
    if (other == moved.end() || other->first == other->second) continue;
    value = value == in_block_.at(offset) ? fresh.at(offset) : other->second;
    DRIVER(cuMemcpyHtoDAsync_v2).or_throw(start + offset, &value, sizeof value, stream);
  }
  DRIVER(cuStreamSynchronize).or_throw(stream);
}

void Placement::find_constants(LookUp look_up, CUstream stream) {
  const ptx::CubinState& state = prepared_->state;
  bank_.reset();
  in_bank_.clear();
  for (const ptx::Variable& each : state.constants) {
    const std::optional<Range> found = look_up(each.name.c_str());
    if (!found) continue;
    if (!bank_) bank_ = found->start - each.offset;
    std::set<size_t> own;
    for (const size_t word : state.loaded_in_bank) {
      if (word - each.offset < each.size) own.insert(word - each.offset);
    }
    for (const auto& [offset, value] : read_words(*found, own, stream))
      in_bank_.emplace(each.offset + offset, value);
    if (state.loaded_in_bank.empty()) return;
  }
}

std::optional<Range> Placement::find(std::string_view name) const {
  const ptx::Variable* found = memory_ ? variable_named(prepared_->state.globals, name) : nullptr;
  return found != nullptr ? std::optional(Range{memory_->start() + found->offset, found->size})
                          : std::nullopt;
}

bool Placement::holds_loaded_address(std::string_view name) const {
  const ptx::CubinState& state = prepared_->state;
  return has_word_in(state.loaded_in_block, variable_named(state.globals, name)) ||
         has_word_in(state.loaded_in_bank, variable_named(state.constants, name));
}

void Placement::list_stale(std::vector<StaleAddress>& into) const {
  if (settled_in_ != driver::generation()) return;
  for (const ptx::Variable& each : bank_ ? prepared_->state.constants : std::vector<ptx::Variable>())
    into.push_back(stale_constant({*bank_ + each.offset, each.size}, each.name));
  for (const Words* words : {&in_block_, &in_bank_}) {
    for (const auto& [offset, value] : *words) {
      if (is_drivers_address(value)) into.push_back({{value, 1}, "a device function"});
    }
  }
}

bool Placement::mends(uint64_t place, uint64_t value) const {
  return memory_ && in_block_.contains(place - memory_->start()) &&
         std::any_of(in_block_.begin(), in_block_.end(),
                     [&](const auto& each) { return each.second == value; });
}

template CUmodule Placement::load(JitOptions&, FunctionRef<CUmodule()>);
template CUlibrary Placement::load(JitOptions&, FunctionRef<CUlibrary()>);
template CUmodule Placement::load_unsettled(const Image&, const driver::Instance&) const;
template CUlibrary Placement::load_unsettled(const Image&, const driver::Instance&) const;
template void Placement::settle(CUmodule);
template void Placement::settle(CUlibrary);

}  // namespace unstick::objects
