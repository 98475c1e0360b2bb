#include "engine/kv/retention/risk_budget.h"

#include <algorithm>
#include <limits>

namespace rekindle {

void RiskBudget::AddRequest(int64_t blocks, int64_t capacity_pages) {
  credit_ = std::min(credit_ + kAllowedShortfall * static_cast<double>(blocks),
                     static_cast<double>(std::max(2 * capacity_pages, comparison_.at_risk_blocks)));
}

void RiskBudget::AddLead(int64_t blocks) {
  credit_ += static_cast<double>(blocks);
  comparison_.lead_blocks += blocks;
}

int RiskBudget::AddedRisk(Stake stake) const {
  if (stake.request == 0) return stake.blocks;
  auto highest = at_risk_.upper_bound({stake.request, std::numeric_limits<int>::max()});
  if (highest == at_risk_.begin() || (--highest)->first != stake.request) return stake.blocks;
  return std::max(0, stake.blocks - highest->second);
}

void RiskBudget::Risk(Stake stake) {
  comparison_.at_risk_blocks += AddedRisk(stake);
  if (stake.request != 0) at_risk_.emplace(stake.request, stake.blocks);
}

int RiskBudget::Release(Stake stake) {
  if (stake.request != 0) at_risk_.erase(at_risk_.find({stake.request, stake.blocks}));
  const int blocks = AddedRisk(stake);
  comparison_.at_risk_blocks -= blocks;
  return blocks;
}

}  // namespace rekindle
