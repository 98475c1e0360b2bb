// Chooses the running job to preempt, which is called the victim. There are two reasons to preempt:
// answers have outgrown the pool, or one tenant keeps another from its share of the engine.
#pragma once

#include <vector>

#include "engine/scheduler/pending_prefixes.h"
#include "engine/scheduler/running_set.h"
#include "engine/scheduler/tenant_shares.h"
#include "engine/scheduler/wait_queue.h"

namespace rekindle {

// Returns the job that gives up its blocks when an answer needs one and the pool has none. It is a
// prefetch if there is one, or else the partial request. Otherwise it belongs to the tenant with
// the largest share, and is the last to be admitted at that tenant's least urgent priority.
EngineJob& VictimOfGrowth(const RunningSet& running, TenantShares& tenants);

// A request that lacks a slot or blocks, and may be entitled to take them from another tenant.
struct TenantClaim {
  Sequence* sequence = nullptr;
  double share = 0;  // The share that its tenant would have with this request running.
  bool tenant_has_no_job = false;  // Whether its tenant has no other job running.
};

// Returns up to two claims. The partial request's comes first. The other is chosen from each
// tenant's first waiting request, and is the one with the smallest `share`. Call
// TenantShares::UpdateShares() before this and VictimOfClaim().
std::vector<TenantClaim> FindClaims(const RunningSet& running, const WaitQueue& queue,
                                    const TenantShares& tenants, const PendingPrefixes& pending);

// Returns a job of the tenant with the largest share, or null if the claim does not justify
// preempting one. A claim justifies it in two cases, and in neither can the victim's tenant claim
// the room straight back:
//   - The victim's tenant is left with at least the share that is claimed.
//   - The victim's tenant has over half of the engine, and the claiming tenant has no other job
//     running and claims at most half. The victim must also have reached its
//     `protected_until_token`, so that it finishes however often other tenants arrive.
// A tenant that has another job running cannot claim more than an equal share.
EngineJob* VictimOfClaim(const TenantClaim& claim, const RunningSet& running,
                         const TenantShares& tenants);

// Moves the `protected_until_token` of a job that has been preempted after `reached` tokens.
void ProtectVictim(EngineJob& job, int reached);

}  // namespace rekindle
