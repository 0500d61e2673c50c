#include "diagnose/evidence.hpp"

#include <span>

#include "driver/reservation.hpp"
#include "objects/code/arguments.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/host_memory.hpp"
#include "report/signatures.hpp"
#include "report/words.hpp"
#include "support/bytes.hpp"

namespace unstick::diagnose {
namespace {

constexpr size_t most_bytes_scanned = 4096;
constexpr size_t most_evidence = 4;

}  // namespace

void find_pointers(const objects::Kernel& kernel, void** parameters, void** extra, objects::Pointers& into) {
  const std::vector<objects::Kernel::Parameter>* layout = kernel.known_parameters();
  into.is_cut = true;
  if (layout == nullptr) return;
  const objects::GivenArguments given(*layout, parameters, extra);
  into.frees = objects::allocations::frees();
  into.count = into.nulls = 0;
  const std::span all(*layout);
  for (size_t i = 0; i < all.size(); ++i) {
    const size_t size = all[i].size;
    const auto* value = static_cast<const char*>(given.at(i));
    if (value == nullptr) return;
    if (size == sizeof(uint64_t) && i < 64) into.nulls |= uint64_t{load_unaligned<uint64_t>(value) == 0} << i;
    const char* const end = value + std::min(size, most_bytes_scanned) / sizeof(uint64_t) * sizeof(uint64_t);
#pragma GCC unroll 4
    for (; value != end; value += sizeof(uint64_t)) {
      const auto word = load_unaligned<uint64_t>(value);
      if (!objects::may_be_address(word)) [[likely]] {
        continue;
      }
      into.words[into.count++] = {word, i, size == sizeof word};
      if (into.count == into.words.size()) return;
    }
    if (size > most_bytes_scanned) return;
  }
  into.is_cut = false;
}

void Examiner::add_evidence(const objects::LaunchRecord& suspect, std::vector<report::Evidence>& into) {
  using Memory = report::Evidence::Memory;
  const objects::Pointers& pointers = suspect.pointers;
  if (!access_) return;
  if (access_->is_near_null()) {
    const std::vector<std::string> types = report::parameter_types(report::demangled(*suspect.launch.kernel));
    for (unsigned i = 0; i < std::min<size_t>(types.size(), 64) && into.empty(); ++i) {
      const bool fits = types[i].ends_with('*') && !(access_->is_write && report::points_to_const(types[i]));
      if ((pointers.nulls >> i & 1U) != 0 && fits) into.push_back({i, true, 0, Memory::null});
    }
    return;
  }
  const Range page{access_->address, report::Access::page_size};
  for (const objects::Pointers::Word word : std::span(pointers.words).first(pointers.count)) {
    const auto is_known = [&](const report::Evidence& each) { return each.address == word.address; };
    if (into.size() == most_evidence || std::any_of(into.begin(), into.end(), is_known)) continue;
    const auto add = [&](Memory memory) {
      into.push_back({static_cast<unsigned>(word.parameter), word.is_whole != 0, word.address, memory});
    };
    if (const auto& beside = access_->beside;
        beside && Range{beside->address, beside->bytes}.contains(word.address)) {
      add(Memory::beside);
      continue;
    }
    const std::optional<Range> on_host = plain_host_memory_at(word.address);
    const std::optional<Range> bad =
        on_host ? on_host : objects::allocations::freed_at(word.address, pointers.frees);
    if (bad && word.address < page.end() && page.start < bad->end())
      add(on_host ? Memory::host : Memory::freed);
  }
}

std::optional<report::Evidence::Memory> Examiner::memory_accessed() {
  if (!access_ || access_->is_near_null()) return std::nullopt;
  if (plain_host_memory_at(access_->address)) return report::Evidence::Memory::host;
  if (objects::allocations::freed_at(access_->address, objects::allocations::frees()))
    return report::Evidence::Memory::freed;
  return std::nullopt;
}

std::optional<Range> Examiner::plain_host_memory_at(uint64_t address) {
  if (driver::reservation::overlaps_any({address, 1}) || objects::host_memory::is_registered(address))
    return std::nullopt;
  if (!host_memory_) {
    // Some GPUs can use any of the host's memory.
    int reaches_it = 0;
    DRIVER(cuDeviceGetAttribute)(&reaches_it, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device_);
    host_memory_ = reaches_it != 0 ? std::vector<HostMapping>() : readable_mappings();
  }
  // The driver's own host memory is shared.
  for (const HostMapping& each : *host_memory_) {
    if (each.is_private && each.range.contains(address)) return each.range;
  }
  return std::nullopt;
}

}  // namespace unstick::diagnose
