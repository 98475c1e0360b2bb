#include "engine/scheduler/tenant_shares.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <tuple>

namespace rekindle {
namespace {

// A tenant's budget in a step, as a multiple of the step's fixed time, while another tenant is
// running too. A batch of that size has three quarters of the best efficiency, since the fixed time
// is the other quarter. The tenant slows the other's tokens by only a small factor, however many
// requests it has.
constexpr double kBudgetBesideOthers = 3;
// The budget of a tenant that runs alone. Its steps are nearly as efficient as unlimited ones, and
// yet short enough that the next tenant to arrive does not wait long for one to end.
constexpr double kBudgetAlone = 16;

}  // namespace

TenantState& TenantShares::Join(const std::string& name) {
  const auto [entry, is_new] = tenants_.try_emplace(name);
  TenantState& tenant = entry->second;
  if (is_new) tenant.name = name;
  if (tenant.jobs++ == 0) present_.push_back(&tenant);
  return tenant;
}

void TenantShares::Leave(TenantState& tenant) {
  if (--tenant.jobs == 0) std::erase(present_, &tenant);
}

void TenantShares::UpdateShares(std::span<EngineJob* const> running) {
  for (TenantState* tenant : present_) tenant->blocks = tenant->slots = 0;
  for (const EngineJob* job : running) {
    ++job->tenant->slots;
    job->kv.AddBlockShareTo(job->tenant->blocks);
  }
  for (TenantState* tenant : present_) tenant->share = ShareWith(*tenant, 0, 0);
}

double TenantShares::ShareWith(const TenantState& tenant, int slots, double blocks) const {
  // The blocks are a sum of fractions. Without rounding, its error would break ties.
  return std::max(1.0 * (tenant.slots + slots) / slots_,
                  std::round(tenant.blocks + blocks) / blocks_);
}

std::optional<TenantStepBudget> TenantShares::BeginStep(std::span<EngineJob* const> running,
                                                        const StepTimeModel& step_time,
                                                        int max_step_tokens) {
  if (tenants_.size() <= 1) return std::nullopt;
  for (TenantState* tenant : present_) tenant->step = {};
  int active = 0;
  for (const EngineJob* job : running) active += job->tenant->step.running++ == 0 ? 1 : 0;
  const double unit_s = std::max(step_time.fixed_s, step_time.token_s);
  return TenantStepBudget{unit_s * (active > 1 ? kBudgetBesideOthers : kBudgetAlone),
                          max_step_tokens / std::max(active, 1)};
}

void TenantShares::PutNextTenantFirst(std::vector<Sequence*>& prefilling) {
  if (!has_several_tenants() || prefilling.empty()) return;
  std::ranges::stable_sort(prefilling, {}, [&](const Sequence* sequence) {
    const std::string_view tenant = sequence->tenant->name;
    return std::tuple(tenant <= last_first_, tenant);
  });
  last_first_ = prefilling.front()->tenant->name;
}

}  // namespace rekindle
