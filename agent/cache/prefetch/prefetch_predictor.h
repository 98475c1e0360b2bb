#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "core/cache_shape.h"
#include "engine/kv/retention/reuse_model.h"
#include "engine/prefetch_source.h"

namespace rekindle {

// The pages that a request may soon need: a chain's full blocks, and then one checkpoint.
struct PrefetchCandidate {
  PrefetchSource source = PrefetchSource::kQueue;
  std::shared_ptr<const std::vector<BlockKey>> keys;
  absl::Time until;  // The candidate counts as wrong if no request has come for it by then.
  absl::Time used;   // When its blocks were last used.
};

// Predicts which of the chains that it has seen will be asked for next, in four ways:
//   kRhythm     the chain has been coming back at steady intervals
//   kToolCall   its request ended in a tool call, and it is being evicted from device memory
//   kFollows    it usually comes after the chain that the session has just used
//   kSimilar    its prompt resembles the one that has just been used
// A request leads only to chains of its own tenant and salt. The predictor forgets the least
// recently used chains to bound its memory. It owns no thread or clock, and is not thread-safe.
class PrefetchPredictor {
 public:
  static constexpr size_t kMaxChains = 8192;
  static constexpr size_t kMaxKeys = size_t{1} << 21;

  explicit PrefetchPredictor(PredictionSources enabled, const CacheShape& shape = {},
                             int block_tokens = kBlockTokens)
      : enabled_(std::move(enabled)), shape_(shape), block_tokens_(block_tokens) {}

  // Learns from a request that has ended. `block_time` is how long fetching one block takes.
  void OnPrefixUse(const PrefixUse& use, const ReuseUpdate& update, absl::Duration block_time,
                   absl::Time now);
  // Reports that no engine's device memory holds the block any more.
  void OnLeftDevice(const BlockKey& key, absl::Time now);

  // Returns the candidates that should be fetched by now.
  std::vector<PrefetchCandidate> TakeCandidates(absl::Time now);
  absl::Time next_due() const;
  size_t chains() const { return chains_.size(); }

 private:
  // A conversation or a document, as of its last use. Uses are numbered by ReuseUpdate.
  struct Chain {
    int64_t id = 0;                                     // The number of its first use.
    std::shared_ptr<const std::vector<BlockKey>> keys;  // The pages to fetch for it.
    // The resume points of its checkpoints, each with the key of the block before it.
    std::vector<std::pair<int, BlockKey>> checkpoints;
    std::string owner;  // Its tenant and salt.
    absl::Time arrival;
    absl::Time ended;
    // The number of intervals between its requests' arrivals, their moving mean, and their moving
    // mean deviation.
    int gaps = 0;
    double gap_s = 0;
    double spread_s = 0;
    std::optional<absl::Time> due;     // When to prefetch it, if its rhythm is steady.
    std::optional<BlockKey> tool_key;  // One of its last pages, if it awaits a tool's result.
    int64_t follower = 0;              // The id of the chain that usually came next.
    int follower_lead = 0;             // The number of votes by which that chain leads.
    std::optional<PromptEmbedding> embedding;
  };

  // Removes the chain whose last use was `use_id` from every index, and returns it.
  Chain Take(int64_t use_id);
  Chain* Find(int64_t id);
  // Sets the chain's `keys` and `checkpoints` for its new use.
  void ChoosePages(Chain& chain, const PrefixUse& use) const;
  void PredictByRhythm(Chain& chain, int64_t use_id, absl::Time arrival, absl::Duration block_time);
  void PredictFollower(const Chain& chain, const std::string& session, absl::Time now);
  void PredictSimilar(const Chain& chain, const PromptEmbedding& embedding, absl::Time now);

  const PredictionSources enabled_;
  const CacheShape shape_;
  const int block_tokens_;
  std::map<int64_t, Chain> chains_;  // Keyed by the number of each chain's last use.
  size_t keys_ = 0;                  // The number of keys in all of `chains_`.
  // Maps a chain's id to the number of its last use.
  absl::flat_hash_map<int64_t, int64_t> last_uses_;
  // Maps the hash of an owner and a session to the id of the chain that the session used last.
  absl::flat_hash_map<size_t, int64_t> last_chains_;
  // These two give the number of a chain's last use, by its `tool_key` and by its `due` time.
  absl::flat_hash_map<BlockKey, int64_t> awaiting_tools_;
  std::set<std::pair<absl::Time, int64_t>> rhythms_;
  std::vector<PrefetchCandidate> candidates_;
};

}  // namespace rekindle
