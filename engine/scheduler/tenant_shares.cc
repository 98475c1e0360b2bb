#include "engine/scheduler/tenant_shares.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <tuple>

namespace rekindle {
namespace {

// A tenant's part of a step, in multiples of the step's fixed time. Beside another tenant, its
// batches thus keep three quarters of their best efficiency, and it slows the other's tokens by a
// small factor however many requests it has.
constexpr double kStepShareBesideOthers = 3;
// A tenant that runs alone gets steps that are nearly as efficient as any, and yet so short that
// the next tenant to arrive does not wait long for one to end.
constexpr double kStepShareAlone = 16;

}  // namespace

void TenantShares::Join(Sequence& sequence) {
  sequence.tenant = &tenants_[sequence.request.tenant];
  if (sequence.tenant->requests++ == 0) present_.push_back(sequence.tenant);
}

void TenantShares::Leave(const Sequence& sequence) {
  if (--sequence.tenant->requests == 0) std::erase(present_, sequence.tenant);
}

void TenantShares::Weigh(std::span<Sequence* const> running) {
  for (TenantState* tenant : present_) tenant->blocks = tenant->places = 0;
  for (const Sequence* sequence : running) {
    ++sequence->tenant->places;
    sequence->tenant->blocks += static_cast<double>(sequence->pages.size());
    // Requests share only a prefix, so the pages after the first unshared one need not be read.
    for (const Page& page : sequence->pages) {
      if (!page.block || page.block.is_last()) break;
      sequence->tenant->blocks -= 1 - 1.0 / page.block.holders();
    }
  }
  for (TenantState* tenant : present_) tenant->share = ShareWith(*tenant, 0, 0);
}

double TenantShares::ShareWith(const TenantState& tenant, int places, double blocks) const {
  // Rounding keeps sums of fractions from breaking ties.
  return std::max(1.0 * (tenant.places + places) / places_,
                  std::round(tenant.blocks + blocks) / blocks_);
}

std::optional<TenantStepBudget> TenantShares::BeginStep(std::span<Sequence* const> running,
                                                        const StepTimeModel& step_time,
                                                        int max_step_tokens) {
  if (tenants_.size() <= 1) return std::nullopt;
  for (TenantState* tenant : present_) tenant->step = {};
  int active = 0;
  for (const Sequence* sequence : running) active += sequence->tenant->step.running++ == 0 ? 1 : 0;
  const double unit_s = std::max(step_time.fixed_s, step_time.token_s);
  return TenantStepBudget{unit_s * (active > 1 ? kStepShareBesideOthers : kStepShareAlone),
                          max_step_tokens / std::max(active, 1)};
}

void TenantShares::PutNextTenantFirst(std::vector<Sequence*>& prefilling) {
  if (!several() || prefilling.empty()) return;
  std::ranges::stable_sort(prefilling, {}, [&](const Sequence* sequence) {
    const std::string_view tenant = sequence->request.tenant;
    return std::tuple(tenant <= last_first_, tenant);
  });
  last_first_ = prefilling.front()->request.tenant;
}

}  // namespace rekindle
