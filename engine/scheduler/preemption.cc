// The part of Scheduler that takes blocks from running requests: when answers outgrow the pool, and
// when one tenant keeps another from its share.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "engine/scheduler/scheduler.h"

namespace rekindle {
namespace {

constexpr double kHalfOfTheEngine = 0.5;

// A request that has been preempted gets a block further than it was before it can lose its
// tenant's last place again, so that it ends however often others arrive.
bool HasHadItsTurn(const Sequence& sequence) {
  return !sequence.was_preempted || sequence.planned >= sequence.preempted_at + kBlockTokens;
}

// The blocks that it would give back.
int UnsharedPages(const Sequence& sequence) {
  return static_cast<int>(std::ranges::count_if(
      sequence.pages, [](const Page& page) { return !page.block || page.block.is_last(); }));
}

}  // namespace

bool Scheduler::TransferWillFreeBlock() {
  const auto is_running = [this](RequestId id) {
    const Sequence* sequence = Find(id);
    return sequence != nullptr && !sequence->pages.empty();
  };
  return transfers_.WillFreeBlock(is_running);
}

bool Scheduler::GrowOrPreempt() {
  for (size_t i = 0; i < running_.size();) {
    Sequence& sequence = *running_[i];
    if (!sequence.CanDecode() || sequence.HasPageForNextToken()) {
      ++i;
    } else if (pool_.available() > 0) {
      sequence.pages.push_back({.block = pool_.Allocate()});
    } else if (TransferWillFreeBlock()) {
      break;
    } else if (!steps_.empty()) {
      return false;  // That step may end a request, and its victim's work would be lost.
    } else {
      Preempt(Victim());
      i = 0;
    }
  }
  return true;
}

Sequence& Scheduler::Victim() {
  for (Sequence* sequence : running_) {
    if (sequence->request.prefetch_only) return *sequence;
  }
  if (partial_ != nullptr) return *partial_;
  if (!tenants_.several()) return *running_.back();
  tenants_.Weigh(running_);
  return LastOfLargestTenant();
}

// Of the tenant that has most of the engine, the last admitted at its lowest priority.
Sequence& Scheduler::LastOfLargestTenant() {
  return **std::ranges::max_element(running_.rbegin(), running_.rend(), {},
                                    [](const Sequence* one) { return one->tenant->standing(); });
}

void Scheduler::Preempt(Sequence& sequence) {
  if (sequence.request.prefetch_only) return EndPrefetch(sequence);
  std::erase(running_, &sequence);
  sequence.preempted_at = std::max(sequence.preempted_at, sequence.planned);
  ReleasePages(sequence);
  queued_.Set(sequence);
  sequence.was_preempted = true;
  sequence.warming = Sequence::Warming::kUndecided;
  ++preemptions_;
  if (!options_.has_store || sequence.keys.empty()) return Enqueue(sequence, last_step_end_);
  ++lookups_in_flight_;
  if (!sequence.output().empty()) returning_.push_back(sequence.id);
  transfers_.LookupAfterStores(
      {sequence.id, sequence.keys, sequence.request.peer, sequence.request.tenant});
}

bool Scheduler::ServeClaim(absl::Time now, bool& may_step) {
  if (!tenants_.several() || (waiting_.empty() && partial_ == nullptr)) return false;
  tenants_.Weigh(running_);
  for (const Claim& claim : Claims()) {
    Sequence& sequence = *claim.sequence;
    const bool has_place = &sequence == partial_ || std::ssize(running_) < options_.max_running;
    if (&sequence != partial_ && has_place && Fits(sequence)) {
      // Only a larger request of another tenant holds it back.
      if (!claim.is_first || claim.share > tenants_.equal_share()) continue;
      std::erase_if(waiting_, [&](const Waiting& one) { return one.sequence == &sequence; });
      Admit(sequence, now);
      sequence.BackPages(pool_, sequence.unbacked);
      return true;
    }
    Sequence* const victim = VictimOf(claim);
    if (victim == nullptr || (has_place && TransferWillFreeBlock())) continue;
    if (!steps_.empty()) {
      may_step = false;
      return false;
    }
    const RequestId id = victim->id;
    tenants_.EndTurn(*victim->tenant);
    Preempt(*victim);
    std::erase(returning_, id);  // Its room is not being kept for it.
    return true;
  }
  return false;
}

std::vector<Scheduler::Claim> Scheduler::Claims() const {
  std::vector<Claim> claims;
  if (partial_ != nullptr) {
    claims.push_back({partial_, partial_->tenant->share, partial_->tenant->places == 1});
  }
  const std::vector<const Sequence*> prefilling = Prefilling();
  absl::flat_hash_set<const TenantState*> seen;
  std::optional<Claim> least;
  const auto order = [](const Claim& claim) {
    return std::pair(claim.share, claim.sequence->tenant->last_turn);
  };
  for (const auto& [sequence, tenant] : waiting_) {
    if (least && tenant->share > least->share) continue;
    if (seen.contains(tenant) || PrefixIsOnItsWay(*sequence, prefilling)) continue;
    seen.insert(tenant);
    const int blocks = sequence->pages_at_admission() - PinnedPrefixBlocks(*sequence);
    const Claim claim{sequence, tenants_.ShareWith(*tenant, 1, blocks), tenant->places == 0};
    if (!least || order(claim) < order(*least)) least = claim;
  }
  if (least) claims.push_back(*least);
  return claims;
}

// Neither rule lets the victim's tenant claim the room straight back.
Sequence* Scheduler::VictimOf(const Claim& claim) {
  if (running_.empty() || (!claim.is_first && claim.share > tenants_.equal_share())) return nullptr;
  Sequence* victim = &LastOfLargestTenant();
  if (partial_ != nullptr && partial_->tenant == victim->tenant) victim = partial_;
  const TenantState& giver = *victim->tenant;
  const TenantState& taker = *claim.sequence->tenant;
  if (&giver == &taker) return nullptr;
  const double left = tenants_.ShareWith(giver, -1, -UnsharedPages(*victim));
  const bool evens_out = left >= claim.share && left > taker.share;
  const bool has_too_much = giver.share > kHalfOfTheEngine && claim.is_first &&
                            claim.share <= kHalfOfTheEngine && HasHadItsTurn(*victim);
  return evens_out || has_too_much ? victim : nullptr;
}

}  // namespace rekindle
