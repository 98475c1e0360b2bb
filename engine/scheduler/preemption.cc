#include "engine/scheduler/preemption.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace rekindle {
namespace {

constexpr double kHalfOfTheEngine = 0.5;

EngineJob& LastOfLargestTenant(const RunningSet& running) {
  const std::span<EngineJob* const> jobs = running.jobs();
  return **std::ranges::max_element(jobs.rbegin(), jobs.rend(), {},
                                    [](const EngineJob* job) { return job->tenant->standing(); });
}

}  // namespace

EngineJob& VictimOfGrowth(const RunningSet& running, TenantShares& tenants) {
  if (!running.prefetches().empty()) return *running.prefetches().front();
  if (running.partial() != nullptr) return *running.partial();
  if (!tenants.has_several_tenants()) return *running.jobs().back();
  tenants.UpdateShares(running.jobs());
  return LastOfLargestTenant(running);
}

std::vector<TenantClaim> FindClaims(const RunningSet& running, const WaitQueue& queue,
                                    const TenantShares& tenants, const PendingPrefixes& pending) {
  std::vector<TenantClaim> claims;
  if (Sequence* const partial = running.partial()) {
    claims.push_back({partial, partial->tenant->share, partial->tenant->slots == 1});
  }
  absl::flat_hash_set<const TenantState*> seen;
  std::optional<TenantClaim> least;
  const auto order = [](const TenantClaim& claim) {
    return std::pair(claim.share, claim.sequence->tenant->last_turn);
  };
  for (const auto& [sequence, tenant] : queue.ready()) {
    if (least && tenant->share > least->share) continue;
    if (seen.contains(tenant) || pending.ShouldWait(*sequence)) continue;
    seen.insert(tenant);
    const SequenceKv& kv = sequence->kv;
    const int blocks = kv.pages_at_admission() - kv.prefix().PinnedPrefixBlocks();
    const TenantClaim claim{sequence, tenants.ShareWith(*tenant, 1, blocks), tenant->slots == 0};
    if (!least || order(claim) < order(*least)) least = claim;
  }
  if (least) claims.push_back(*least);
  return claims;
}

EngineJob* VictimOfClaim(const TenantClaim& claim, const RunningSet& running,
                         const TenantShares& tenants) {
  if (running.jobs().empty()) return nullptr;
  if (!claim.tenant_has_no_job && claim.share > tenants.equal_share()) return nullptr;
  EngineJob* victim = &LastOfLargestTenant(running);
  Sequence* const partial = running.partial();
  if (partial != nullptr && partial->tenant == victim->tenant) victim = partial;
  const TenantState& giver = *victim->tenant;
  const TenantState& taker = *claim.sequence->tenant;
  if (&giver == &taker) return nullptr;
  const double left = tenants.ShareWith(giver, -1, -victim->kv.UnsharedPages());
  const bool evens_out = left >= claim.share && left > taker.share;
  const bool has_too_much = giver.share > kHalfOfTheEngine && claim.tenant_has_no_job &&
                            claim.share <= kHalfOfTheEngine &&
                            victim->kv.planned() >= victim->protected_until_token;
  return evens_out || has_too_much ? victim : nullptr;
}

void ProtectVictim(EngineJob& job, int reached) {
  const CachedPrefix& prefix = job.kv.prefix();
  const std::vector<int>& checkpoints = job.kv.checkpoints();
  const int kept = checkpoints.empty() ? 0 : checkpoints.back() * prefix.block_tokens();
  const int lost = prefix.shape().is_plain() ? 0 : reached - kept;
  job.protected_until_token =
      std::max(job.protected_until_token, reached + std::max(lost, prefix.block_tokens()));
}

}  // namespace rekindle
