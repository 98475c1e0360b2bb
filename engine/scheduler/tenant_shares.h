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

// One tenant's part in an engine. It outlasts the tenant's requests, or one that sends them singly
// would always go first.
struct TenantState {
  // The lowest goes first. It is the tenant's share, and then when its last turn was.
  using Standing = std::pair<double, int64_t>;
  Standing standing() const { return {share, last_turn}; }

  int requests = 0;
  int64_t last_turn = 0;

  // As of TenantShares::Weigh(). A block that several requests share counts once.
  int places = 0;
  double blocks = 0;
  double share = 0;  // The larger of its fractions of the engine's places and of its blocks.

  // What it has in the step that is being planned.
  struct StepUse {
    int running = 0;
    int decodes = 0;
    double decode_s = 0;
    double prefill_s = 0;
  } step;
};

// The most that one tenant may put into a step. Its first decode and its first small slice of a
// prompt are granted whatever they cost.
struct TenantStepBudget {
  double seconds = 0;  // For its decodes, and as much again for its prompts.
  int decodes = 0;
};

// Shares an engine among tenants. Cost and priority order requests only within a tenant, since
// clients choose both.
class TenantShares {
 public:
  TenantShares(int places, int blocks) : places_(places), blocks_(blocks) {}

  void Join(Sequence& sequence);
  // Puts the tenant behind those that have an equal share.
  void EndTurn(TenantState& tenant) { tenant.last_turn = ++turns_; }
  void Leave(const Sequence& sequence);
  bool several() const { return present_.size() > 1; }
  double equal_share() const { return 1.0 / static_cast<double>(present_.size()); }

  // Brings up to date the standing of every tenant that has a request.
  void Weigh(std::span<Sequence* const> running);
  // The share that `tenant` would have with that many more places and blocks, or fewer.
  double ShareWith(const TenantState& tenant, int places, double blocks) const;

  // Clears each tenant's use of the step, and returns what each may use of this one. Returns
  // nothing if the engine has only ever had one tenant, who may then use the whole step.
  std::optional<TenantStepBudget> BeginStep(std::span<Sequence* const> running,
                                            const StepTimeModel& step_time, int max_step_tokens);
  // Lets the tenants of `prefilling` go first in turn, a step each. Keeps the order otherwise.
  void PutNextTenantFirst(std::vector<Sequence*>& prefilling);

 private:
  const int places_;
  const int blocks_;
  std::map<std::string, TenantState> tenants_;
  std::vector<TenantState*> present_;  // Those that have a request.
  int64_t turns_ = 0;
  std::string last_first_;
};

}  // namespace rekindle
