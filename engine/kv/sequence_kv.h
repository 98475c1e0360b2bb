#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/block_key.h"
#include "core/cost_model.h"
#include "core/generator.h"
#include "core/step_time.h"
#include "core/tier.h"
#include "engine/kv/block_pool.h"
#include "engine/kv/cached_prefix.h"
#include "engine/kv/checkpoint_totals.h"
#include "engine/kv/checkpointer.h"
#include "engine/kv/page_table.h"
#include "engine/kv/resumption.h"
#include "engine/kv/rewrite_tracker.h"
#include "engine/step.h"

namespace rekindle {

// The pages of one sequence of tokens, and how far it has come. Not thread-safe.
//
// OpenPages() decides for each of the full group's pages whether it is already on the device, is to
// be loaded from the store, or is to be computed. planned() then moves through the tokens: it skips
// full pages, advances as steps compute tokens, and stops at a page that is still loading or has no
// block yet. For a plain model that is all, and a page whose load misses is computed instead.
//
// For any other model, a Resumption first gathers all that the resume point needs. planned() then
// jumps there, and a Checkpointer looks after the window and the state.
class SequenceKv {
 public:
  // A page that is being loaded. The load holds the block, so that the block is not reused before
  // the load ends, even if the sequence gives up its pages.
  struct PageLoad {
    int index = 0;  // Its place in the page table.
    GroupBlock of;
    int page = 0;             // Its place among the pages of `of`.
    Tier tier = Tier::kHost;  // Where the lookup found it.
    BlockKey key;
    BlockPin block;
  };

  // `totals` must outlive this.
  SequenceKv(CachedPrefix prefix, CheckpointTotals& totals)
      : prefix_(std::move(prefix)),
        attention_window_(AttentionWindow::Of(prefix_.shape())),
        totals_(&totals) {}

  // The prefix.

  CachedPrefix& prefix() { return prefix_; }
  const CachedPrefix& prefix() const { return prefix_; }
  int tokens() const { return prefix_.tokens(); }
  // Returns CachedPrefix::FindDemand(), and makes PrefillWork() assume that its blocks are hits.
  RequestDemand UpdateDemand();
  // Returns the work of the tokens that remain to be computed before the next one is sampled, as
  // far as that is known. It is zero once the sequence is decoding.
  StepWork PrefillWork() const {
    const int position = std::max(planned_, expected_hits_ * block_tokens());
    if (decoding_ || position >= tokens()) return {};
    return StepWork().Add(position, tokens() - position, attention_window_);
  }
  // Returns the number of leading blocks that `running` has in common with this sequence, if it is
  // about to make more of them hits for this one. Otherwise returns 0.
  int BlocksToAwait(const SequenceKv& running) const;
  // Asks for a checkpoint at `point`, if the sequence is running and has yet to get there.
  void AddFork(int point);
  void set_rewrite(const RewriteForecast& rewrite) { rewrite_ = rewrite; }

  // Pages.

  // Whether it has pages, which is exactly while the sequence is running.
  bool is_open() const { return is_open_; }
  int pages() const { return table_.size() + (checkpointer_ ? checkpointer_->pages() : 0); }
  // A sequence starts with room for one more token than it has. For a plain model's wholly cached
  // prompt, that is also the room in which CopyLastPageIfFull() works.
  int pages_at_admission() const;
  // Returns the pages that should stay available, so that the sequence can go on for another block
  // if it ends at `max_tokens`. The last token of an answer is never computed, so it needs no room.
  int PagesToReserve(int max_tokens) const {
    if (!is_open_ || resumption_) return PagesToReserveAtFirst(max_tokens);
    const bool outgrows = max_tokens - 1 > int64_t{table_.size()} * block_tokens();
    return (outgrows ? prefix_.shape().full_pages : 0) +
           (checkpointer_ ? checkpointer_->PagesToReserve(prefix_, max_tokens) : 0);
  }
  // Creates the pages, and pins the blocks that are on the device before an allocation can evict
  // them. Stored blocks are marked for loading, except that the first `blocks_to_compute` of those
  // below the host tier are left to be computed; a model that is not plain then loads none of
  // those. A sequence that only loads its prefix passes false for `computes`. Allocates nothing.
  void OpenPages(int blocks_to_compute, bool computes = true);
  // The number of pages that have no block yet.
  int missing_blocks() const { return table_.missing_blocks(); }
  // Gives blocks to the first `count` of those pages. The pool must have that many available.
  void AllocateBlocks(int count) { table_.AllocateBlocks(prefix_.pool(), count); }
  // Makes the latest checkpoint that it can. Only ReleasePages() may then change the pages. It does
  // nothing when it is called again. If the answer is complete, only the next turn can use that
  // checkpoint, so none is made if that turn is expected to drop the answer.
  void MakeLastCheckpoint(StorePage store, bool is_answered = false);
  // The resume points, ascending, of the checkpoints that it has used or made. It is up to date
  // after MakeLastCheckpoint().
  const std::vector<int>& checkpoints() const { return checkpoints_; }
  // Releases all pages in the order in which they should be evicted: a chain from its end, and each
  // checkpoint just before the blocks that it needs.
  void ReleasePages();

  // Loads and stores.

  // The number of pages whose load has not ended, whether or not it has begun.
  int loads_left() const { return table_.loads_left(); }
  // Counts the pages whose load has not begun, by the tier that holds them.
  PerTier<int> UnsentLoads() const { return table_.UnsentLoads(); }
  void DropUnsentLoads() { table_.DropUnsentLoads(); }
  // Returns the tier of the next page to load, or nothing if no such page has a block yet.
  std::optional<Tier> NextLoadTier();
  // Begins the load that NextLoadTier() has just found. `id` is unique and not zero.
  PageLoad BeginLoad(uint64_t id);
  // Gives the block back to its page. `source` is empty after a miss. Returns false, and does
  // nothing, if the sequence has released its pages since the load began.
  bool EndLoad(uint64_t id, PageLoad& load, std::optional<Tier> source);
  // Whether a load has missed that the resume point cannot do without. The sequence must then
  // release its pages, be looked up again, and open them anew.
  bool must_start_again() const { return is_open_ && resumption_ && resumption_->has_missed(); }
  // Calls `store` for each page that OpenPages() found on the device and that the store lacks. A
  // page that stays in use on the device can outlive its copies in the store.
  void StoreUnstoredHits(StorePage store) const;

  // Between two steps, in this order. Checkpointer describes those that it also has.

  void ReleaseOldPages() {
    if (checkpointer_) checkpointer_->ReleaseOldPages(decoding_);
  }
  // Returns the pages that it must take from the pool before its next token can be computed.
  int PagesForNextToken() const {
    return (is_past_table() ? prefix_.shape().full_pages : 0) +
           (checkpointer_ ? checkpointer_->PagesForNextToken() : 0);
  }
  // The pool must have that many available.
  void AddPagesForNextToken();
  int PagesForNextSnapshot() const {
    return checkpointer_ ? checkpointer_->PagesForNextSnapshot() : 0;
  }
  void TakeSnapshotIfDue(int reserved, StorePage store) {
    if (checkpointer_) checkpointer_->TakeSnapshotIfDue(prefix_, decoding_, reserved, store);
  }

  // Steps.

  // The number of tokens whose KV is in the pages, or will be once the queued steps have run. It
  // is below tokens() while there is something to compute, equal to it while a queued step samples
  // the next token, and one above it when the step after that has been queued too.
  int planned() const { return planned_; }
  // Whether planned() has reached the last token since OpenPages(), which ends the prefill.
  bool decoding() const { return decoding_; }
  bool HasPagesForNextToken() const {
    return PagesForNextToken() == 0 && (!checkpointer_ || checkpointer_->TokensAllowed(0) > 0);
  }
  // Moves planned() over cached tokens, but never over the last token, whose logits are needed.
  // Counts the skipped prompt tokens in `usage` as cached.
  void SkipCachedTokens(Usage& usage);
  // Returns how many tokens from planned() on can be computed now, up to `limit`. The last token is
  // held back unless `may_sample` is set and every page has a block.
  int ComputableTokens(int limit, bool may_sample) const;
  // Returns the size that a slice of a prompt should have, if it may have `count` tokens.
  int AlignSlice(int count) const {
    const bool is_last = planned_ + count >= tokens();
    return checkpointer_ && !is_last ? checkpointer_->AlignSlice(count) : count;
  }
  // A published block is never written, so a wholly cached prompt computes its last token in a copy
  // of its last block. If that is the case, this adds the copy to `copies` and moves the original's
  // pin to `sources`, which must keep it until the step has ended.
  void CopyLastPageIfFull(std::vector<BlockCopy>& copies, std::vector<BlockPin>& sources);
  // Moves planned() over `count` tokens that a step computes, and counts the prompt tokens among
  // them in `usage`. Sets the position and the pages of that step's slice.
  void PlanTokens(int count, Usage& usage, Slice& slice);
  // Call this when a step has computed tokens [begin, end). It publishes the blocks that those
  // filled, and calls `store` for the pages that the store should have.
  void Commit(int begin, int end, StorePage store);

  // Accounting.

  // Adds its pages to `blocks`. A block that has n holders counts as 1/n.
  void AddBlockShareTo(double& blocks) const;
  // Returns the number of pages whose block nobody else holds, or that have no block.
  int UnsharedPages() const;
  // Tells the pool how each page is expected to be reused once it is released. Call
  // MakeLastCheckpoint() first.
  void Classify(const ReuseForecast& forecast) const;
  void ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const;

 private:
  struct ChainPin {
    int block = 0;
    BlockPin pin;
  };

  int block_tokens() const { return prefix_.block_tokens(); }
  // The pages at the start of the table that are not the full group's.
  int head_pages() const { return is_open_ && resumption_ ? resumption_->head_pages() : 0; }
  bool is_past_table() const { return planned_ >= int64_t{table_.size()} * block_tokens(); }
  Resumption::PageName NameOf(int index) const;
  int PagesToReserveAtFirst(int max_tokens) const;
  // Moves planned() to the resume point, if all that the point needs is there.
  void Resume(Usage& usage);
  // Moves planned() to `end`. Returns the number of prompt tokens that it passed for the first
  // time, so that a token is not counted again after a preemption.
  int AdvanceTo(int end, int prompt_tokens);

  int planned_ = 0;
  int expected_hits_ = 0;   // The leading blocks that are not expected to need computing.
  int counted_tokens_ = 0;  // The prompt tokens that have been counted in a Usage.
  bool is_open_ = false;
  bool decoding_ = false;
  PageTable table_;
  // A plain model has neither of these, and a running sequence of any other has exactly one. A
  // Resumption that has missed is kept for the next attempt.
  std::unique_ptr<Resumption> resumption_;
  std::unique_ptr<Checkpointer> checkpointer_;
  CachedPrefix prefix_;
  AttentionWindow attention_window_;
  CheckpointTotals* totals_;
  RewriteForecast rewrite_;
  std::vector<int> checkpoints_;
  // From MakeLastCheckpoint() on, this pins what the device has of ChainPages().
  std::optional<std::vector<ChainPin>> chain_;
};

}  // namespace rekindle
