#include "controller/placement/placement_policy.h"

#include <utility>
#include <vector>

namespace rekindle {
namespace {

// Costs within this factor count as equal. It is well within the error of the estimates.
constexpr double kNearlyAsCheap = 1.02;

}  // namespace

size_t LeastCostPolicy::Choose(std::span<const BlockKey> /*keys*/,
                               std::span<const Candidate> candidates, uint64_t chance) {
  size_t cheapest = 0;
  std::pair<bool, double> least;
  const auto order = [&](size_t i) {
    return std::pair(candidates[i].load->queue_full, candidates[i].cost.total_s());
  };
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (i == 0 || order(i) < least) least = order(cheapest = i);
  }

  const auto is_as_warm = [&warm = candidates[cheapest].demand](const RequestDemand& demand) {
    return demand.held_blocks.values == warm.held_blocks.values &&
           demand.checkpoint_pages.values == warm.checkpoint_pages.values;
  };
  std::vector<size_t> equals = {cheapest};
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (candidates[i].cost.total_s() <= kNearlyAsCheap * least.second && i != cheapest &&
        order(i).first == least.first && is_as_warm(candidates[i].demand)) {
      equals.push_back(i);
    }
  }
  return equals[chance % equals.size()];
}

}  // namespace rekindle
