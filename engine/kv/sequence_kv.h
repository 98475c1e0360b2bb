#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/block_key.h"
#include "core/generator.h"
#include "core/step_time.h"
#include "core/tier.h"
#include "engine/block_store.h"
#include "engine/kv/block_pool.h"
#include "engine/step.h"

namespace rekindle {

// The KV of one sequence of tokens: the keys that name its full blocks, where those are cached, and
// its block table while it runs. Not thread-safe.
//
// A page is one entry of the block table. OpenPages() decides for each page whether its KV is
// already on the device, is to be loaded from the store, or is to be computed. planned() then moves
// through the tokens: it skips full pages, advances as steps compute tokens, and stops at a page
// that is still loading or has no block yet. A page whose load misses is computed instead.
class SequenceKv {
 public:
  // Receives a full block that should be written to the store.
  using StoreBlock = absl::FunctionRef<void(const BlockKey& key, BlockPin block, bool to_disk)>;

  // A page that is being loaded. The load holds the block, so that the block is not reused before
  // the load ends, even if the sequence gives up its pages.
  struct PageLoad {
    int page = 0;
    Tier tier = Tier::kHost;  // Where the lookup found it.
    BlockKey key;
    BlockPin block;
  };

  // `keys` name the sequence's first blocks, and may be empty. `pool` must outlive this.
  SequenceKv(BlockPool& pool, int block_tokens, std::vector<BlockKey> keys)
      : pool_(&pool), block_tokens_(block_tokens), keys_(std::move(keys)) {}

  // Tokens and keys.

  int tokens() const { return tokens_; }
  const std::vector<BlockKey>& keys() const { return keys_; }
  std::vector<BlockKey> TakeKeys() { return std::move(keys_); }
  // `tokens` is the whole sequence, which may have grown since the last call.
  void Extend(std::string_view tenant, std::string_view salt, std::span<const Token> tokens);
  // Keeps only the first `blocks` blocks and at most one further token. Call it before OpenPages().
  void Truncate(int blocks);
  // Returns the number of leading blocks that the two sequences have in common.
  int SharedBlocks(const SequenceKv& other) const;

  // Where the prefix is cached.

  // What the latest lookup found in the store.
  const StoredPrefix& stored() const { return stored_; }
  void set_stored(StoredPrefix stored) { stored_ = std::move(stored); }
  bool IsOnDevice(size_t block) const { return pool_->Holds(keys_[block]); }
  // Counts each block under the nearest tier that holds it, up to the first that none holds.
  PerTier<int> HeldBlocks() const;
  // Returns HeldBlocks(), and makes PrefillWork() assume that those blocks are hits.
  PerTier<int> UpdateHeldBlocks();
  // Returns the number of leading blocks that others have pinned. Sharing those costs no memory.
  int PinnedPrefixBlocks() const;
  // Returns the number of its blocks that are cached on the device and that nobody has pinned.
  int EvictableBlocks() const;
  // Returns the work of the tokens that remain to be computed before the next one is sampled, as
  // far as that is known. It is zero once the sequence is decoding.
  StepWork PrefillWork() const {
    const int position = std::max(planned_, expected_hits_ * block_tokens_);
    return decoding_ || position >= tokens_ ? StepWork()
                                            : StepWork().Add(position, tokens_ - position);
  }

  // Pages.

  // There are pages exactly while the sequence is running.
  int pages() const { return static_cast<int>(pages_.size()); }
  // A sequence starts with room for one more token than it has. For a wholly cached prompt, that
  // is also the room in which CopyLastPageIfFull() works.
  int pages_at_admission() const { return BlocksFor(tokens_ + 1, block_tokens_); }
  // Whether `pages` pages are too few for a sequence that ends at `max_tokens`. The last token of
  // an answer is never computed, so it needs no room.
  bool MayOutgrow(int pages, int max_tokens) const {
    return max_tokens - 1 > int64_t{pages} * block_tokens_;
  }
  // Creates the pages, and pins the blocks that are on the device before an allocation can evict
  // them. Stored blocks are marked for loading, except that the first `blocks_to_compute` of those
  // below the host tier are left to be computed. Allocates nothing.
  void OpenPages(int blocks_to_compute);
  // The number of pages that have no block yet.
  int missing_blocks() const { return missing_blocks_; }
  // Gives blocks to the first `count` of those pages. The pool must have that many available.
  void AllocateBlocks(int count);
  // Appends a page for a growing answer. The pool must have a block available.
  void AddPage() { pages_.push_back({.block = pool_->Allocate()}); }
  // Releases all pages, the last first, so that LRU eviction takes a chain from its end.
  void ReleasePages();

  // Loads and stores.

  // The number of pages whose load has not ended, whether or not it has begun.
  int loads_left() const { return loads_left_; }
  // Counts the pages whose load has not begun, by the tier that holds them.
  PerTier<int> UnsentLoads() const;
  // Returns the tier of the next page to load, or nothing if no such page has a block yet.
  std::optional<Tier> NextLoadTier();
  // Begins the load that NextLoadTier() has just found. `id` is unique and not zero.
  PageLoad BeginLoad(uint64_t id);
  // Gives the block back to its page. `source` is empty after a miss. Returns false, and does
  // nothing, if the sequence has released its pages since the load began.
  bool EndLoad(uint64_t id, PageLoad& load, std::optional<Tier> source);
  // Calls `store` for each block that OpenPages() found on the device and that the store lacks. A
  // block that stays in use on the device can outlive its copies in the store.
  void StoreUnstoredHits(StoreBlock store) const;

  // Steps.

  // The number of tokens whose KV is in the pages, or will be once the queued steps have run. It
  // is below tokens() while there is something to compute, equal to it while a queued step samples
  // the next token, and one above it when the step after that has been queued too.
  int planned() const { return planned_; }
  // Whether planned() has reached the last token since OpenPages(), which ends the prefill.
  bool decoding() const { return decoding_; }
  bool HasPageForNextToken() const { return planned_ < std::ssize(pages_) * block_tokens_; }
  // Moves planned() over full pages, but never over the last token, whose logits are needed.
  // Counts the skipped prompt tokens in `usage` as cached.
  void SkipFullPages(Usage& usage);
  // Returns how many tokens from planned() on can be computed now, up to `limit`. The last token is
  // held back unless `may_sample` is set and every page has a block.
  int ComputableTokens(int limit, bool may_sample) const;
  // A published block is never written, so a wholly cached prompt computes its last token in a copy
  // of its last block. If that is the case, this adds the copy to `copies` and moves the original's
  // pin to `sources`, which must keep it until the step has ended.
  void CopyLastPageIfFull(std::vector<BlockCopy>& copies, std::vector<BlockPin>& sources);
  // Moves planned() over `count` tokens that a step computes, and counts the prompt tokens among
  // them in `usage`. Returns the block table for that step's slice.
  std::vector<BlockId> PlanTokens(int count, Usage& usage);
  // Call this when a step has computed tokens [begin, end). It publishes the blocks that those
  // filled, and calls `store` for each that the pool did not have already.
  void Commit(int begin, int end, StoreBlock store);

  // Accounting.

  // Adds its pages to `blocks`. A block that has n holders counts as 1/n.
  void AddBlockShareTo(double& blocks) const;
  // Returns the number of pages whose block nobody else holds, or that have no block.
  int UnsharedPages() const;
  // Tells the pool how each block is expected to be reused once it is released.
  void Classify(const ReuseForecast& forecast) const;
  void ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const;

 private:
  struct Page {
    enum class State : uint8_t { kToCompute, kToLoad, kLoading, kFull };

    // This is empty until a block is allocated, and while a load holds the block. Each step reads
    // every page, so the next two fields are packed into the pin's padding.
    [[no_unique_address]] BlockPin block;
    State state = State::kToCompute;
    Tier source = Tier::kDevice;  // The tier that a full page counts as a hit in.
    uint64_t load = 0;            // The id that BeginLoad() was given.
  };

  // The number of leading pages that have been given blocks.
  int allocated_pages() const { return missing_blocks_ > 0 ? first_missing_ : pages(); }
  // Moves planned() to `end`. Returns the number of prompt tokens that it passed for the first
  // time, so that a token is not counted again after a preemption.
  int AdvanceTo(int end, int prompt_tokens);

  BlockPool* pool_;
  int block_tokens_;
  int tokens_ = 0;
  int planned_ = 0;
  int expected_hits_ = 0;   // The leading blocks that are not expected to need computing.
  int counted_tokens_ = 0;  // The prompt tokens that have been counted in a Usage.
  int missing_blocks_ = 0;
  int first_missing_ = 0;  // No page before this one is waiting for a block.
  int next_load_ = 0;      // No page before this one is waiting for its load to begin.
  int loads_left_ = 0;
  bool decoding_ = false;
  std::vector<Page> pages_;
  std::vector<BlockKey> keys_;  // One for each full block of tokens.
  StoredPrefix stored_;
};

}  // namespace rekindle
