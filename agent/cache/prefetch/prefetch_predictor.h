#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "engine/kv/retention/reuse_model.h"
#include "engine/prefetch_source.h"

namespace rekindle {

// Blocks that a request may soon need.
struct PrefetchCandidate {
  PrefetchSource source = PrefetchSource::kQueue;
  std::shared_ptr<const std::vector<BlockKey>> keys;
  absl::Time until;  // It was wrong if no request has come for them by then.
  absl::Time used;   // When they last were.
};

// Guesses which of the chains that it has seen will be asked for next. A visit leads only to chains
// of its own tenant and salt. Its memory is bounded. Owns no thread or clock; not thread-safe.
class PrefetchPredictor {
 public:
  static constexpr size_t kMostChains = 8192;
  static constexpr size_t kMostKeys = size_t{1} << 21;

  explicit PrefetchPredictor(PredictionSources enabled) : enabled_(std::move(enabled)) {}

  // `block_time` is what fetching one block takes.
  void OnPrefixUse(const PrefixUse& visit, const ReuseUpdate& lesson, absl::Duration block_time,
                   absl::Time now);
  void OnLeftDevice(const BlockKey& key, absl::Time now);

  // Those that are due.
  std::vector<PrefetchCandidate> TakeGuesses(absl::Time now);
  absl::Time next_due() const;
  size_t chains() const { return chains_.size(); }

 private:
  // A conversation or a document, as of its last visit.
  struct Chain {
    int64_t id = 0;  // Of its first visit.
    std::shared_ptr<const std::vector<BlockKey>> keys;
    std::string owner;  // Tenant and salt.
    absl::Time arrival;
    absl::Time ended;
    int gaps = 0;  // Between arrivals.
    double gap_s = 0;
    double spread_s = 0;
    std::optional<absl::Time> due;     // Of its guess by rhythm.
    std::optional<BlockKey> tool_key;  // The last of its prompt, if it awaits a tool.
    int64_t follower = 0;              // The chain that mostly came next,
    int follower_lead = 0;             // and by how many votes.
    std::optional<PromptEmbedding> embedding;
  };

  Chain Take(int64_t visit);
  Chain* Find(int64_t id);
  void ExpectByRhythm(Chain& chain, int64_t visit, absl::Time arrival, absl::Duration block_time);
  void GuessFollower(const Chain& chain, const std::string& session, absl::Time now);
  void GuessSimilar(const Chain& chain, const PromptEmbedding& embedding, absl::Time now);

  const PredictionSources enabled_;
  std::map<int64_t, Chain> chains_;  // By last visit.
  size_t keys_ = 0;
  absl::flat_hash_map<int64_t, int64_t> last_visits_;  // By chain.
  absl::flat_hash_map<size_t, int64_t> last_chains_;   // By the hash of owner and session.
  absl::flat_hash_map<BlockKey, int64_t> awaiting_tools_;
  std::set<std::pair<absl::Time, int64_t>> rhythms_;  // With the visit.
  std::vector<PrefetchCandidate> guesses_;
};

}  // namespace rekindle
