#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/block_key.h"
#include "core/cache_shape.h"
#include "core/cost_model.h"
#include "core/tier.h"
#include "engine/block_store.h"
#include "engine/kv/block_pool.h"

namespace rekindle {

// Receives a published page that should be written to the store.
using StorePage = absl::FunctionRef<void(const BlockKey& key, BlockPin page, bool to_disk)>;

// The keys that name a sequence's whole blocks, and where the device and the store hold their
// pages. It pins nothing. Not thread-safe.
class CachedPrefix {
 public:
  using VisitPage = absl::FunctionRef<void(GroupBlock of, int page, const BlockKey& key)>;

  // `keys` name the sequence's first blocks, and may be empty. `pool` must outlive this.
  CachedPrefix(BlockPool& pool, const CacheShape& shape, int block_tokens,
               std::vector<BlockKey> keys)
      : pool_(&pool), shape_(shape), block_tokens_(block_tokens), keys_(std::move(keys)) {}

  BlockPool& pool() const { return *pool_; }
  const CacheShape& shape() const { return shape_; }
  int block_tokens() const { return block_tokens_; }

  // Tokens and keys.

  int tokens() const { return tokens_; }
  const std::vector<BlockKey>& keys() const { return keys_; }
  std::vector<BlockKey> TakeKeys() { return std::move(keys_); }
  BlockKey KeyOf(GroupBlock of, int page) const {
    return PageKey(shape_, of, keys_[of.block], page, block_tokens_);
  }
  // `tokens` is the whole sequence, which may have grown since the last call.
  void Extend(std::string_view tenant, std::string_view salt, std::span<const Token> tokens);
  // Keeps only the first `blocks` blocks and at most one further token.
  void Truncate(int blocks);
  // Returns the number of leading blocks that the two sequences have in common.
  int SharedBlocks(const CachedPrefix& other) const;
  // The latest resume point that the sequence can use. Its last token must be computed, and only a
  // plain model can do that within a cached block.
  int last_point() const {
    const int blocks = static_cast<int>(keys_.size());
    return shape_.is_plain() ? blocks : std::min(blocks, (tokens_ - 1) / block_tokens_);
  }
  // The latest resume point that leaves out the last few tokens. A chat template ends a prompt with
  // some that open the answer, such as a thinking tag, and may drop them from the next turn.
  int stable_point() const { return std::max(0, tokens_ - kUnstableTokens) / block_tokens_; }
  // Returns the first block that the window will not soon have passed, if the sequence ends at
  // `max_tokens`.
  int FirstLastingWindowBlock(int max_tokens = std::numeric_limits<int>::max()) const {
    return shape_.FirstWindowBlock(std::min(max_tokens - 1, tokens_ + kSoonTokens), block_tokens_);
  }
  void ForEachCheckpointPage(int point, VisitPage visit) const;

  // Lookups.

  // Returns the keys to ask the store about. After a miss they end before the point that failed.
  std::span<const BlockKey> LookupKeys() const;
  void OnLookup(StoredPrefix stored);
  const StoredPrefix& stored() const { return stored_; }
  // Whether the store holds that block of a group, as far as the lookups have told.
  bool IsStored(GroupBlock of) const { return StoredTier(of).has_value(); }
  // Notes that a load of one of these pages has missed, so that the next attempt resumes earlier.
  // Only a model that is not plain needs this.
  void OnMiss(GroupBlock of);
  // Notes that an attempt to resume has ended. One that missed must be followed by a lookup.
  void EndAttempt(bool missed);

  // Where the pages are.

  bool IsOnDevice(size_t block) const { return pool_->Holds(keys_[block]); }
  std::optional<Tier> StoredTier(GroupBlock of) const;
  // Returns the latest resume point that needs nothing from a tier farther than `farthest`.
  int FindResumePoint(Tier farthest = kTiers.back()) const;
  // Returns the end of the blocks that would be hits if every point had a checkpoint.
  int FindCachedEnd() const;
  // Returns the sequence's tokens, and the tiers that hold what its latest resume point needs.
  RequestDemand FindDemand() const;
  // Visits the pages that the latest resume point needs and the device lacks.
  void ForEachStoredPage(absl::FunctionRef<void(const BlockKey&, Tier)> visit) const;
  // Returns the number of pages that it would share with others who have pinned them, so that they
  // cost no memory: the full group's leading hits, and the window's lasting ones.
  int PinnedPrefixBlocks() const;
  // Returns the number of the full group's blocks that are on the device and that nobody has
  // pinned.
  int EvictableBlocks() const;
  // Makes what the device holds of the prefix its most recently used, in the class `kind`.
  void Renew(ReuseClass kind) const;

 private:
  static constexpr int kUnstableTokens = 8;
  // Pages are reserved for this many tokens of an answer. Reserving them for its longest possible
  // length would undo the saving from a shared window.
  static constexpr int kSoonTokens = 256;

  // Returns the farthest tier that one of the pages must come from, or nothing if one is not held.
  std::optional<Tier> TierOf(GroupBlock of) const;
  // Returns the number of leading blocks that the full group has in tiers up to `farthest`.
  int FullRun(Tier farthest) const;

  BlockPool* pool_;
  CacheShape shape_;
  int block_tokens_;
  int tokens_ = 0;
  std::vector<BlockKey> keys_;  // One for each whole block of tokens.
  StoredPrefix stored_;
  int failed_attempts_ = 0;
  std::optional<int> missed_block_;  // The first block of which a load has missed since a resume.
};

}  // namespace rekindle
