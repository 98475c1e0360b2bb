#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "absl/time/time.h"
#include "core/cost_model.h"
#include "core/generator.h"
#include "engine/block_store.h"
#include "engine/kv/block_pool.h"
#include "engine/scheduler/scheduler_plan.h"

namespace rekindle {

struct TenantState;

// One block's worth of a running sequence's KV.
struct Page {
  enum class State : uint8_t { kToCompute, kToLoad, kLoading, kFull };

  // Each step reads every page, so the next two lie in this one's padding.
  [[no_unique_address]] BlockPin block;  // Empty while loading: the transfer holds it.
  State state = State::kToCompute;
  Tier source = Tier::kDevice;  // Where a full page was found.
  TransferId load = 0;
};

// A request inside the scheduler. There are no phases: `planned` chases the known tokens, passing
// over full pages and stopping at those that are still to arrive.
//
// `planned` is below size() while there is something to compute, equal to it while a queued step
// draws the next token, and one above when the step after that has been queued too.
struct Sequence {
  // Whether its prefix was sent for while it waited.
  enum class Warming : uint8_t { kUndecided, kDeclined, kSent };

  RequestId id = 0;
  GenerateRequest request;
  absl::Time arrival;
  RequestCost cost;  // Of what is left to do before its next token.
  double rank = 0;
  bool was_preempted = false;
  Warming warming = Warming::kUndecided;

  std::vector<Token> tokens;   // The prompt, then the output.
  int max_size = 0;            // It ends on reaching this many tokens.
  std::vector<BlockKey> keys;  // Of the full blocks of `tokens`.
  StoredPrefix stored;         // What the last lookup found.
  int held_blocks = 0;         // Of its prefix, in any tier, at that time.

  std::vector<Page> pages;  // Empty unless it is running.
  int planned = 0;          // Tokens whose KV is there, or will be once the queued steps have run.
  int draw_index = 0;       // Of its latest draw, among that step's results.
  int next_load = 0;        // No page before this one is still to be asked for.
  int loads_left = 0;       // Asked for or not.
  int unbacked = 0;         // Pages that have no block yet, after a partial admission,
  int next_unbacked = 0;    // and the first of them.
  bool decoding = false;    // It has drawn a token since it was admitted.
  int64_t last_step = 0;    // The number of the latest step that had a slice of it.
  int preempted_at = 0;     // The furthest that `planned` has been when it was preempted.

  std::vector<uint32_t> mask;  // What its constraint allows next. Empty until that is known.
  bool awaits_mask = false;

  Usage usage;
  TenantState* tenant = nullptr;
  DeviceTime* account = nullptr;  // Its tenant's. Both outlive it.
  // Tokens counted in `usage`. Meeting them again after preemption adds nothing.
  int accounted = 0;

  int size() const { return static_cast<int>(tokens.size()); }
  std::span<const Token> output() const { return std::span(tokens).subspan(request.prompt.size()); }
  // A stream that was preempted goes before those that have shown nothing yet.
  std::tuple<bool, double, RequestId> order() const { return {output().empty(), rank, id}; }

  bool may_draw() const { return request.constraint == nullptr || !mask.empty(); }
  // It is admitted with room for one token more than it has, which is also room to copy the last
  // block of a wholly cached prompt.
  int pages_at_admission() const { return BlocksFor(size() + 1); }
  // Whether the next step could compute a token of its output.
  bool CanDecode() const;
  bool HasPageForNextToken() const { return planned / kBlockTokens < std::ssize(pages); }

  // With nothing held.
  RequestDemand Size() const { return {size(), max_size - size(), {}}; }
  // Its blocks by the nearest tier that holds them, up to the first that none holds.
  RequestDemand DemandOn(const BlockPool& pool) const;
  // How many blocks at the start it has in common with `other`.
  int SharedBlocks(const Sequence& other) const;
  // The tokens that it will have to compute, as far as is known.
  StepWork PrefillWork() const {
    const int position = std::max(planned, held_blocks * kBlockTokens);
    return decoding || position >= size() ? StepWork()
                                          : StepWork().Add(position, size() - position);
  }

  // Gives blocks to the first `count` pages that lack one.
  void BackPages(BlockPool& pool, int count);
  // The pages from the front that have blocks.
  int backed() const { return unbacked > 0 ? next_unbacked : static_cast<int>(pages.size()); }

  // Moves `planned` over full pages, but never over the last token, whose logits are needed.
  void SkipFullPages();
  // How many tokens from `planned` on can be computed now, up to `limit`.
  int ComputableTokens(int limit) const;
  // Moves `planned` over tokens that a step computes.
  void MarkPlanned(int count);

  // Lets go of the pages, the last first, so that a chain is evicted from its end.
  void ReleasePages();

 private:
  // Moves `planned` to `end`, and gives the number of prompt tokens met for the first time.
  int AdvanceTo(int end);
};

inline bool GoesBefore(const Sequence* a, const Sequence* b) { return a->order() < b->order(); }

}  // namespace rekindle
