#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "agent/cache/prefetch/prefetch_predictor.h"
#include "agent/cache/tiers/tier_planner.h"

namespace rekindle {

// What the Prefetcher asks of its caller.
struct PrefetchPlan {
  std::vector<BlockKey> loads;  // Load these, and report each result through Fetched().
  std::vector<int> ended;       // Give back these slots of earlier loads.
  absl::Time wake_at = absl::InfiniteFuture();
};

// Brings blocks from the disks and the shared volume to the host tier before they are needed, while
// no request wants those links. Its candidates come from Request() and from a PrefetchPredictor.
//
// It pins each block in host memory until an engine loads it or its candidate expires, and never
// pins more than a third of the tier. If the blocks of one kind of prediction mostly go unused, it
// skips more and more of that kind's candidates, until one is right again. It owns no thread or
// clock, and is not thread-safe.
class Prefetcher {
 public:
  // How well the candidates of one PrefetchSource have done.
  struct Score {
    int64_t used_blocks = 0;
    int64_t wasted_blocks = 0;
    double precision = 0.5;  // A moving mean of the share of fetched blocks that was used.
    int pause = 0;           // How many candidates to skip between tries.
    int passed = 0;          // How many have been skipped since the last try.
  };

  // `planner` must outlive this.
  Prefetcher(const CacheLimits& limits, const PredictionSources& predictions,
             const TierPlanner& planner);

  // Asks for a chain to be prefetched.
  void Request(PrefetchSource source, std::vector<BlockKey> keys, absl::Time now);
  // Reports a request that has ended.
  void OnPrefixUse(const PrefixUse& use, const ReuseUpdate& update, absl::Time now);
  // Reports what the engines' device memory gained and lost.
  void OnDevice(std::span<const BlockChange> changes, absl::Time now);
  // Reports that an engine has asked for the block.
  void OnLoad(const BlockKey& key);
  // Reports the result of one of a plan's loads. `slot` is empty after a miss.
  void Fetched(const BlockKey& key, std::optional<int> slot);

  // `links` gives the present links, with the ExpectedLoads counted as queued. It is called only if
  // there is something to decide.
  PrefetchPlan Plan(absl::FunctionRef<PerTier<Link>()> links, absl::Time now);

  // Returns when a block among the last plan's `loads` was last used.
  absl::Time LastUse(const BlockKey& key) const { return held_.at(key).used; }
  bool predicts() const { return predicts_; }
  const Score& score(PrefetchSource source) const { return scores_[static_cast<size_t>(source)]; }

 private:
  // A candidate, and the progress of fetching it.
  struct Job {
    PrefetchCandidate candidate;
    size_t next = 0;  // The index of the next key to fetch.
    int fetched = 0;
    int used = 0;

    bool is_fetching() const { return next < candidate.keys->size(); }
    void StopFetching() { next = candidate.keys->size(); }
  };

  // A block that is being loaded, or that is pinned in host memory.
  struct HeldBlock {
    Job* job = nullptr;       // Null if the block was used or given up before its load ended.
    std::optional<int> slot;  // Empty until its load ends, and -1 if that missed.
    absl::Time used;
  };

  void Add(PrefetchCandidate candidate);
  // Starts as many of the job's loads as it may. Returns true if it must wait for a link or for
  // room.
  bool Advance(Job& job, const PerTier<Link>& links);
  // Makes room for a requested prefetch, by expiring the least certain prediction that holds
  // blocks.
  void GiveUpWeakestPrediction();
  bool ShouldTry(PrefetchSource source);
  void Release(const BlockKey& key, HeldBlock& held);
  // Releases the job's blocks, and updates the score of its source.
  void Close(Job& job);
  Score& ScoreOf(const Job& job) { return scores_[static_cast<size_t>(job.candidate.source)]; }

  const CacheLimits limits_;
  const TierPlanner& planner_;
  const bool predicts_;
  PrefetchPredictor predictor_;
  PrefetchPlan plan_;
  std::list<Job> jobs_;  // The most certain source first, and within a source the oldest.
  absl::flat_hash_map<BlockKey, HeldBlock> held_;
  // The number of engines whose device memory holds each block, by BlockKey::Short().
  absl::flat_hash_map<uint64_t, int> on_devices_;
  int loading_ = 0;
  // Plan() has nothing to decide before this time. An event may bring it forward.
  absl::Time wake_at_ = absl::InfiniteFuture();
  std::array<Score, kPrefetchSources.size()> scores_;
};

}  // namespace rekindle
