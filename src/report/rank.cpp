#include "report/rank.hpp"

#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace unstick::report {
namespace {

std::atomic<int> given_rank = -1;

/// Negative if there is none.
int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  int number = -1;
  if (text != nullptr) std::from_chars(text, text + std::strlen(text), number);
  return number;
}

}  // namespace

std::optional<int> own_rank() {
  if (given_rank >= 0) return given_rank;
  constexpr std::array launchers{
      std::pair("RANK", "WORLD_SIZE"), std::pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
      std::pair("PMI_RANK", "PMI_SIZE"), std::pair("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")};
  for (const auto& [rank, size] : launchers) {
    if (number_in(rank) >= 0 && number_in(size) > 1) return number_in(rank);
  }
  return std::nullopt;
}

void set_rank(int rank) { given_rank = rank; }

}  // namespace unstick::report
