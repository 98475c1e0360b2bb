// The part of Scheduler that gives blocks to waiting requests.
#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>
#include <optional>

#include "engine/scheduler/scheduler.h"

namespace rekindle {
namespace {

bool MayOutgrow(const Sequence& sequence, int64_t pages) {
  return BlocksFor(sequence.max_size - 1) > pages;
}

bool IsPrefilling(const Sequence* sequence) {
  return !sequence->decoding || sequence->output().empty();
}

// The prefixes of this many waiting requests are sent for, if they fit the host tier twice over.
constexpr int kWarmedRequests = 4;

}  // namespace

std::vector<const Sequence*> Scheduler::Prefilling() const {
  std::vector<const Sequence*> prefilling;
  std::ranges::copy_if(running_, std::back_inserter(prefilling), IsPrefilling);
  return prefilling;
}

// The first in the queue that does not fit holds back the rest, or large requests would starve.
void Scheduler::AdmitWaiting(absl::Time now) {
  std::vector<const Sequence*> prefilling;
  if (!waiting_.empty()) prefilling = Prefilling();
  auto next = waiting_.begin();
  bool by_turns = tenants_.several();
  while (next != waiting_.end() && returning_.empty() &&
         std::ssize(running_) < options_.max_running) {
    const std::optional<WaitingAt> in_line = by_turns ? NextInLine(next, prefilling) : std::nullopt;
    by_turns = in_line.has_value();  // If none could start, looking again would find none.
    const WaitingAt chosen = in_line.value_or(next);
    Sequence& sequence = *chosen->sequence;
    if (partial_ != nullptr &&
        (partial_->tenant != sequence.tenant || GoesBefore(partial_, &sequence)) &&
        !FeedPartial(now)) {
      break;
    }
    if (PrefixIsOnItsWay(sequence, prefilling)) {
      ++next;
      continue;
    }
    const bool fits = Fits(sequence);
    if (!fits && !MayStartOnPart(sequence, now)) break;
    const auto passed = next - waiting_.begin();
    waiting_.erase(chosen);
    next = waiting_.begin() + passed;
    Admit(sequence, now);
    prefilling.push_back(&sequence);
    if (!fits) {
      partial_ = &sequence;
      break;
    }
    sequence.BackPages(pool_, sequence.unbacked);
  }
  queue_is_stuck_ = next != waiting_.end();
  if (partial_ != nullptr) FeedPartial(now);
  if (queue_is_stuck_) WarmWaiting(now);
}

// The first request, of those that could start, of the tenant that has least of the engine.
std::optional<Scheduler::WaitingAt> Scheduler::NextInLine(
    WaitingAt first, std::span<const Sequence* const> prefilling) {
  tenants_.Weigh(running_);
  std::optional<WaitingAt> chosen;
  TenantState::Standing best = {std::numeric_limits<double>::infinity(), 0};
  for (auto next = first; next != waiting_.end(); ++next) {
    if (next->tenant->standing() >= best || PrefixIsOnItsWay(*next->sequence, prefilling)) continue;
    best = next->tenant->standing();
    chosen = next;
  }
  return chosen;
}

// Requests with one prefix compute it once: the others wait, and then find it in the pool.
bool Scheduler::PrefixIsOnItsWay(const Sequence& sequence,
                                 std::span<const Sequence* const> prefilling) const {
  return std::ranges::any_of(prefilling, [&](const Sequence* other) {
    if (other->request.priority > sequence.request.priority) return false;
    const int shared = sequence.SharedBlocks(*other);
    return shared > 0 && !pool_.Holds(sequence.keys[shared - 1]) &&
           options_.admission_policy->WaitForPrefix(shared);
  });
}

// A block for each running request that may still outgrow its pages.
int Scheduler::GrowthReserve() const {
  return static_cast<int>(std::ranges::count_if(running_, [](const Sequence* sequence) {
    return MayOutgrow(*sequence, std::ssize(sequence->pages));
  }));
}

// What can be given away without the running requests being likely to want it back.
int Scheduler::BlocksBeyondExpectedGrowth(absl::Time now) const {
  const EngineLoad rates = Rates(now);
  int64_t growth = 0;
  for (const Sequence* sequence : running_) {
    growth +=
        std::max<int64_t>(0, ExpectedBlocks(sequence->Size(), rates) - std::ssize(sequence->pages));
  }
  return pool_.available() - std::max(static_cast<int>(growth), GrowthReserve());
}

int Scheduler::PinnedPrefixBlocks(const Sequence& sequence) const {
  const auto is_pinned = [this](const BlockKey& key) { return pool_.IsPinned(key); };
  return static_cast<int>(std::ranges::find_if_not(sequence.keys, is_pinned) -
                          sequence.keys.begin());
}

bool Scheduler::Fits(const Sequence& sequence) const {
  const int pages = sequence.pages_at_admission();
  const int reserve =
      running_.empty() ? 0 : GrowthReserve() + (MayOutgrow(sequence, pages) ? 1 : 0);
  const int excess = pages + reserve - pool_.available();
  return excess <= 0 || excess <= PinnedPrefixBlocks(sequence);
}

// The rest is certain to come free: every running request ends, and only cheaper ones that fit
// whole go first. Two such requests could deadlock, and a preempted one could thrash.
bool Scheduler::MayStartOnPart(const Sequence& sequence, absl::Time now) const {
  if (partial_ != nullptr || sequence.was_preempted) return false;
  const int spare = BlocksBeyondExpectedGrowth(now);
  if (!options_.admission_policy->StartOnPart(spare)) return false;
  return spare > std::ranges::count_if(sequence.keys, [&](const BlockKey& key) {
           return pool_.Holds(key) && !pool_.IsPinned(key);
         });
}

// Pins the hits, before any allocation could evict them, and decides how to get the other pages.
void Scheduler::Admit(Sequence& sequence, absl::Time now) {
  queued_.Erase(sequence);
  if (!sequence.request.prefetch_only) tenants_.EndTurn(*sequence.tenant);
  AskForMask(sequence);
  const RequestDemand demand = sequence.DemandOn(pool_);
  const EngineLoad rates = Rates(now);
  Estimate(sequence, demand, rates);  // Another may have computed its prefix meanwhile.
  int to_compute = sequence.warming == Sequence::Warming::kSent
                       ? 0
                       : options_.restore_policy->BlocksToCompute(demand, rates, links_);
  const std::vector<Tier>& stored = sequence.stored.tiers;
  sequence.held_blocks = std::max(0, sequence.held_blocks - to_compute);
  sequence.pages.resize(sequence.pages_at_admission());
  sequence.unbacked = static_cast<int>(sequence.pages.size());
  for (size_t i = 0; i < sequence.keys.size(); ++i) {
    Page& page = sequence.pages[i];
    page.block = pool_.Find(sequence.keys[i]);
    if (page.block) {
      page.state = Page::State::kFull;
      --sequence.unbacked;
      // A block that stays hot on the device can outlive its copies below.
      if (options_.has_store && i >= stored.size()) {
        transfers_.Store(sequence.keys[i], page.block,
                         std::cmp_less(i, sequence.stored.disk_blocks));
      }
    } else if (i < stored.size() && stored[i] == Tier::kHost) {
      page.state = Page::State::kToLoad;
    } else if (i < stored.size() && to_compute-- <= 0) {
      page.state = Page::State::kToLoad;
      // For the next request that this plan admits.
      links_[stored[i]].queued_bytes += options_.block_bytes;
    }
  }
  transfers_.Restore(sequence);
  const auto priority = [](const Sequence* other) { return other->request.priority; };
  running_.insert(std::ranges::upper_bound(running_, priority(&sequence), {}, priority), &sequence);
}

// Says whether it is whole now.
bool Scheduler::FeedPartial(absl::Time now) {
  const int reserve = running_.size() > 1 ? GrowthReserve() : 0;
  const bool fits = partial_->unbacked + reserve <= pool_.available();
  partial_->BackPages(pool_, fits ? partial_->unbacked : BlocksBeyondExpectedGrowth(now));
  if (fits) partial_ = nullptr;
  return fits;
}

// The disk's part of a restore needs no device memory, so it is done while the request waits.
void Scheduler::WarmWaiting(absl::Time now) {
  const size_t count = std::min<size_t>(waiting_.size(), kWarmedRequests);
  for (const auto& [sequence, tenant] : std::span(waiting_).first(count)) {
    if (sequence->warming != Sequence::Warming::kUndecided) continue;
    sequence->warming = Sequence::Warming::kDeclined;
    const std::vector<Tier>& stored = sequence->stored.tiers;
    if (stored.empty() || std::ssize(stored) * 2 * kWarmedRequests > options_.host_blocks) continue;
    if (options_.restore_policy->BlocksToCompute(sequence->DemandOn(pool_), Rates(now), links_) >
        0) {
      continue;
    }
    if (SendFor(*sequence, PrefetchSource::kQueue)) sequence->warming = Sequence::Warming::kSent;
  }
}

bool Scheduler::SendFor(const Sequence& sequence, PrefetchSource source) {
  HostPrefetch warm = {source, {}};
  for (size_t i = 0; i < std::min(sequence.stored.tiers.size(), sequence.keys.size()); ++i) {
    const Tier tier = sequence.stored.tiers[i];
    if ((tier != Tier::kNvme && tier != Tier::kShared) || pool_.Holds(sequence.keys[i])) continue;
    warm.keys.push_back(sequence.keys[i]);
    links_[tier].queued_bytes += options_.block_bytes;
  }
  if (warm.keys.empty()) return false;
  plan_.prefetches.push_back(std::move(warm));
  return true;
}

// A prefetch never waits in the queue. If the engine has no room or link to spare, its blocks only
// go as far as the host tier, and it ends at once.
void Scheduler::StartPrefetch(Sequence& sequence, absl::Time now) {
  const PerTier<int> held = sequence.DemandOn(pool_).held_blocks;
  const int blocks = std::reduce(held.values.begin(), held.values.end());
  sequence.keys.resize(blocks);
  sequence.tokens.resize(std::min(sequence.size(), blocks * kBlockTokens + 1));
  sequence.request.prompt = sequence.tokens;
  sequence.max_size = sequence.size() + 1;
  for (const Tier tier : kTiers) sequence.usage.cached_tokens[tier] = held[tier] * kBlockTokens;
  if (blocks == 0 || !waiting_.empty() || partial_ != nullptr || transfers_.is_loading() ||
      std::ssize(running_) >= options_.max_running || !Fits(sequence)) {
    return EndPrefetch(sequence);
  }
  --new_prefetches_;
  sequence.warming = Sequence::Warming::kSent;  // So that none of it is left to compute.
  Admit(sequence, now);
  sequence.BackPages(pool_, sequence.unbacked);
}

void Scheduler::EndPrefetch(Sequence& sequence) {
  if (sequence.pages.empty() || sequence.loads_left > 0) SendFor(sequence, PrefetchSource::kApi);
  Finish(sequence, FinishReason::kStop);
}

}  // namespace rekindle
