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

struct PrefetchPlan {
  std::vector<BlockKey> loads;  // To ask of the planner, and to answer with Fetched().
  std::vector<int> ended;       // The slots of earlier loads, to give back.
  absl::Time wake_at = absl::InfiniteFuture();
};

// Brings blocks from the disks and the shared volume to the host tier before they are needed, while
// no request wants those links. It holds each block there until an engine loads it or its guess
// runs out, and all of them in at most a third of the tier. A prediction whose blocks mostly go
// unused is heeded less and less, until it is right again. Owns no thread or clock; not
// thread-safe.
class Prefetcher {
 public:
  // How one source has done.
  struct Score {
    int64_t used_blocks = 0;
    int64_t wasted_blocks = 0;
    double precision = 0.5;  // The share of a recent guess that was used.
    int pause = 0;           // Guesses to pass over between tries,
    int passed = 0;          // and how many have been.
  };

  // `planner` outlives this.
  Prefetcher(const CacheLimits& limits, const PredictionSources& predictions,
             const TierPlanner& planner);

  void Request(PrefetchSource source, std::vector<BlockKey> keys, absl::Time now);
  void OnPrefixUse(const PrefixUse& visit, const ReuseUpdate& lesson, absl::Time now);
  // What the engines' device memory gained and lost.
  void OnDevice(std::span<const BlockChange> changes, absl::Time now);
  // An engine has asked for the block.
  void OnLoad(const BlockKey& key);
  // `slot` is empty after a miss, and negative if there is none to give back.
  void Fetched(const BlockKey& key, std::optional<int> slot);

  // `links` counts the loads that engines have yet to ask for as queued.
  PrefetchPlan Plan(absl::FunctionRef<PerTier<Link>()> links, absl::Time now);

  // When a block that the last plan loads was last used.
  absl::Time LastUse(const BlockKey& key) const { return held_.at(key).used; }
  bool predicts() const { return predicts_; }
  const Score& score(PrefetchSource source) const { return scores_[static_cast<size_t>(source)]; }

 private:
  struct Errand {
    PrefetchCandidate guess;
    size_t next = 0;  // Of its keys, to fetch.
    int fetched = 0;
    int used = 0;

    bool is_fetching() const { return next < guess.keys->size(); }
    void StopFetching() { next = guess.keys->size(); }
  };

  struct Held {
    Errand* errand = nullptr;  // Null once it is used or given up, while its load goes on.
    std::optional<int> slot;   // Empty while its load goes on.
    absl::Time used;
  };

  void Add(PrefetchCandidate guess);
  // Says whether it has to wait for a link or for room.
  bool Advance(Errand& errand, const PerTier<Link>& links);
  void GiveUpWeakestPrediction();
  bool Heeds(PrefetchSource source);
  void Release(const BlockKey& key, Held& held);
  void Close(Errand& errand);
  Score& ScoreOf(const Errand& errand) { return scores_[static_cast<size_t>(errand.guess.source)]; }

  const CacheLimits limits_;
  const TierPlanner& planner_;
  const bool predicts_;
  PrefetchPredictor predictor_;
  PrefetchPlan plan_;
  std::list<Errand> errands_;  // By source, then by age.
  absl::flat_hash_map<BlockKey, Held> held_;
  absl::flat_hash_map<uint64_t, int> on_devices_;  // Copies, by short key.
  int loading_ = 0;
  absl::Time wake_at_ = absl::InfiniteFuture();  // Until then, or news, a plan would be empty.
  std::array<Score, kPrefetchSources.size()> scores_;
};

}  // namespace rekindle
