#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/scheduler/sequence.h"

namespace rekindle {

// How much of an engine one tenant is using. It is kept after the tenant's last job has ended,
// because a tenant that sends one request at a time would otherwise always look new and go first.
struct TenantState {
  // Orders tenants by share, and then by their last turn, the earliest first. A tenant has a turn
  // when one of its requests is admitted, or one of its jobs is preempted for another tenant's
  // claim. The tenant with the lowest standing is admitted first, and the highest preempted first.
  using Standing = std::pair<double, int64_t>;
  Standing standing() const { return {share, last_turn}; }

  int jobs = 0;  // Both running and waiting jobs count.
  int64_t last_turn = 0;

  // These three are as of the last TenantShares::UpdateShares().
  int slots = 0;
  double blocks = 0;  // A block that several of its jobs share counts once.
  double share = 0;   // The larger of its fractions of the engine's slots and of its blocks.

  // What it has used of the step that is being planned.
  struct StepUse {
    int running = 0;
    int decodes = 0;
    double decode_s = 0;
    double prefill_s = 0;
  } step;

  std::string name;
};

// The most that one tenant may put into a step. Its first decode and its first small slice of a
// prompt are granted whatever they cost.
struct TenantStepBudget {
  double seconds = 0;  // It may spend this on decodes, and as much again on prompts.
  int decodes = 0;
};

// Measures each tenant's share of an engine, so that admission, preemption and steps can be fair
// among tenants. Cost and priority order requests only within a tenant, since clients choose both.
// Not thread-safe.
class TenantShares {
 public:
  TenantShares(int slots, int blocks) : slots_(slots), blocks_(blocks) {}

  // Call Join() when a job arrives, and Leave() when it ends.
  TenantState& Join(const std::string& name);
  void Leave(TenantState& tenant);
  // Puts the tenant behind the others that have the same share.
  void EndTurn(TenantState& tenant) { tenant.last_turn = ++turns_; }
  // Whether more than one tenant has a job.
  bool has_several_tenants() const { return present_.size() > 1; }
  double equal_share() const { return 1.0 / static_cast<double>(present_.size()); }

  // Updates the share of every tenant that has a job.
  void UpdateShares(std::span<EngineJob* const> running);
  // Returns the share that `tenant` would have with that many more slots and blocks. Both numbers
  // may be negative.
  double ShareWith(const TenantState& tenant, int slots, double blocks) const;

  // Clears each tenant's use of the step, and returns what each may use of this one. Returns
  // nothing if the engine has only ever had one tenant, who may then use the whole step.
  std::optional<TenantStepBudget> BeginStep(std::span<EngineJob* const> running,
                                            const StepTimeModel& step_time, int max_step_tokens);
  // Groups `prefilling` by tenant, with a different tenant in front at each call. Each tenant's
  // requests keep their order.
  void PutNextTenantFirst(std::vector<Sequence*>& prefilling);

 private:
  const int slots_;
  const int blocks_;
  std::map<std::string, TenantState> tenants_;
  std::vector<TenantState*> present_;  // The tenants that have a job.
  int64_t turns_ = 0;
  std::string last_first_;  // The tenant that PutNextTenantFirst() last put in front.
};

}  // namespace rekindle
