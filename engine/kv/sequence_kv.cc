#include "engine/kv/sequence_kv.h"

#include <algorithm>
#include <utility>

#include "core/pool_sizing.h"

namespace rekindle {

using PageState = PageTable::Page::State;

RequestDemand SequenceKv::UpdateDemand() {
  const RequestDemand demand = prefix_.FindDemand();
  expected_hits_ = demand.resume_point();
  return demand;
}

int SequenceKv::BlocksToAwait(const SequenceKv& running) const {
  const int shared = prefix_.SharedBlocks(running.prefix_);
  if (shared == 0) return 0;
  if (prefix_.shape().is_plain()) return prefix_.IsOnDevice(shared - 1) ? 0 : shared;
  const int point = std::min(shared, prefix_.last_point());
  if (point == 0) return 0;
  if (running.checkpointer_) {
    return running.checkpointer_->HasCheckpointToCome(expected_hits_, point) ? shared : 0;
  }
  // The other sequence is on its way to its resume point. It may then make a checkpoint for this
  // one, and in the meantime it may load pages that both need.
  const int theirs = running.resumption_->point();
  if (theirs < point && expected_hits_ < point) return shared;
  const bool loads_shared_pages =
      theirs <= point || (prefix_.shape().full_pages > 0 && !prefix_.IsOnDevice(point - 1));
  return running.loads_left() > 0 && loads_shared_pages ? shared : 0;
}

void SequenceKv::AddFork(int point) {
  if (checkpointer_) {
    checkpointer_->AddFork(point);
  } else if (is_open_ && resumption_ && point > resumption_->point()) {
    resumption_->AddFork(point);
  }
}

int SequenceKv::pages_at_admission() const {
  return static_cast<int>(LeastPoolPages(prefix_.shape(), tokens() + 1, block_tokens()));
}

int SequenceKv::PagesToReserveAtFirst(int max_tokens) const {
  const CacheShape& shape = prefix_.shape();
  const int blocks = BlocksFor(tokens() + 1, block_tokens());
  const bool outgrows = max_tokens - 1 > int64_t{blocks} * block_tokens();
  const int growth = outgrows ? shape.full_pages + shape.window_pages : 0;
  return growth + (is_open_ ? resumption_->PagesToReserve(prefix_, table_, max_tokens) : 0);
}

void SequenceKv::OpenPages(int blocks_to_compute, bool computes) {
  is_open_ = true;
  table_.Reserve(pages_at_admission());
  int hits = prefix_.last_point();
  if (prefix_.shape().is_plain()) {
    expected_hits_ = std::max(0, expected_hits_ - blocks_to_compute);
  } else {
    if (!resumption_) resumption_ = std::make_unique<Resumption>();
    const Tier farthest = std::exchange(blocks_to_compute, 0) > 0 ? Tier::kHost : kTiers.back();
    resumption_->Begin(prefix_, rewrite_, farthest, computes, table_);
    expected_hits_ = hits = resumption_->point();
  }
  if (prefix_.shape().full_pages == 0) return;
  for (int i = 0; i < hits; ++i) {
    BlockPin found = prefix_.pool().Find(prefix_.keys()[i]);
    std::optional<Tier> stored = prefix_.StoredTier({CacheGroup::kFull, i});
    if (!found && stored > Tier::kHost && blocks_to_compute-- > 0) stored.reset();
    table_.Append(std::move(found), stored);
  }
  for (int i = hits; i < BlocksFor(tokens() + 1, block_tokens()); ++i) table_.Append();
}

void SequenceKv::MakeLastCheckpoint(StorePage store, bool is_answered) {
  if (!is_open_ || prefix_.shape().is_plain() || chain_) return;
  if (checkpointer_) {
    if (!is_answered || !rewrite_.drops_answer) checkpointer_->Finish(prefix_, store);
    checkpoints_.insert(checkpoints_.end(), checkpointer_->made().begin(),
                        checkpointer_->made().end());
  }
  if (expected_hits_ > 0 && !must_start_again()) checkpoints_.push_back(expected_hits_);
  std::ranges::sort(checkpoints_);
  checkpoints_.erase(std::unique(checkpoints_.begin(), checkpoints_.end()), checkpoints_.end());
  chain_.emplace();
  for (const auto& [key, of] :
       ChainPages(prefix_.shape(), prefix_.keys(), checkpoints_, block_tokens())) {
    if (BlockPin pin = prefix_.pool().Find(key)) chain_->push_back({of.block, std::move(pin)});
  }
}

void SequenceKv::ReleasePages() {
  const bool missed = must_start_again();
  prefix_.EndAttempt(missed);
  if (!missed) resumption_.reset();
  checkpointer_.reset();
  table_.Clear();
  while (chain_ && !chain_->empty()) chain_->pop_back();
  chain_.reset();
  planned_ = 0;
  is_open_ = decoding_ = false;
}

Resumption::PageName SequenceKv::NameOf(int index) const {
  return resumption_ ? resumption_->NameOf(index)
                     : Resumption::PageName{{CacheGroup::kFull, index}, 0};
}

std::optional<Tier> SequenceKv::NextLoadTier() {
  const std::optional<int> index = table_.NextLoad();
  return index ? std::optional(table_[*index].source) : std::nullopt;
}

SequenceKv::PageLoad SequenceKv::BeginLoad(uint64_t id) {
  const int index = table_.NextLoad().value();
  const auto [of, page] = NameOf(index);
  return {
      index, of, page, table_[index].source, prefix_.KeyOf(of, page), table_.BeginLoad(index, id)};
}

bool SequenceKv::EndLoad(uint64_t id, PageLoad& load, std::optional<Tier> source) {
  if (!table_.IsLoading(load.index, id)) return false;
  table_.EndLoad(load.index, std::move(load.block), source);
  if (!resumption_) return true;
  resumption_->OnLoad(load.of, source ? std::optional(table_[load.index].source) : std::nullopt);
  if (!source) prefix_.OnMiss(load.of);
  return true;
}

void SequenceKv::StoreUnstoredHits(StorePage store) const {
  const int disk_blocks = prefix_.stored().disk_blocks;
  for (int i = 0; i < table_.size(); ++i) {
    if (table_[i].state != PageState::kFull) continue;
    const auto [of, page] = NameOf(i);
    if (prefix_.IsStored(of)) continue;
    const int last_block = of.group == CacheGroup::kFull ? of.block : expected_hits_ - 1;
    store(prefix_.KeyOf(of, page), table_[i].block, last_block < disk_blocks);
  }
}

void SequenceKv::AddPagesForNextToken() {
  BlockPool& pool = prefix_.pool();
  if (is_past_table() && prefix_.shape().full_pages > 0) table_.AppendAllocated(pool.Allocate());
  if (checkpointer_) checkpointer_->AddPagesForNextToken(pool);
}

void SequenceKv::SkipCachedTokens(Usage& usage) {
  if (resumption_) Resume(usage);
  while (prefix_.shape().is_plain() && planned_ < tokens() - 1) {
    const PageTable::Page& page = table_[planned_ / block_tokens()];
    if (page.state != PageState::kFull) return;
    usage.cached_tokens[page.source] +=
        AdvanceTo(std::min(planned_ + block_tokens(), tokens() - 1), usage.prompt_tokens);
  }
}

void SequenceKv::Resume(Usage& usage) {
  if (loads_left() > 0 || must_start_again() || table_.allocated_pages() < head_pages()) return;
  for (int block = 0; block < resumption_->point(); ++block) {
    usage.cached_tokens[resumption_->SourceOf(prefix_, block)] +=
        AdvanceTo((block + 1) * block_tokens(), usage.prompt_tokens);
  }
  checkpointer_ = resumption_->Finish(prefix_, table_, *totals_);
  resumption_.reset();
}

int SequenceKv::ComputableTokens(int limit, bool may_sample) const {
  if (resumption_) return 0;
  int end = std::min(may_sample ? tokens() : tokens() - 1, planned_ + limit);
  if (missing_blocks() > 0) {
    end = std::min({end, table_.allocated_pages() * block_tokens(), tokens() - 1});
  }
  if (end <= planned_) return 0;
  if (checkpointer_) {
    return std::min(end - planned_, checkpointer_->TokensAllowed(prefix_.pool().available()));
  }
  int page = planned_ / block_tokens();
  // Only the last token of a wholly cached prompt is computed on a full page.
  if (table_[page].state == PageState::kFull) return end - planned_;
  while (page * block_tokens() < end && table_[page].state == PageState::kToCompute) ++page;
  return std::max(0, std::min(end, page * block_tokens()) - planned_);
}

// The last page, which was set aside for the next token, receives the copy and takes the place of
// the full one.
void SequenceKv::CopyLastPageIfFull(std::vector<BlockCopy>& copies,
                                    std::vector<BlockPin>& sources) {
  const int page = planned_ / block_tokens();
  if (checkpointer_ || table_[page].state != PageState::kFull) return;
  copies.push_back({table_[page].block.id(), table_[table_.size() - 1].block.id()});
  sources.push_back(std::move(table_.Take(page, 1).front()));
}

void SequenceKv::PlanTokens(int count, Usage& usage, Slice& slice) {
  slice.position = planned_;
  usage.computed_tokens += AdvanceTo(planned_ + count, usage.prompt_tokens);
  if (planned_ >= tokens()) decoding_ = true;
  slice.blocks = table_.Ids(BlocksFor(planned_, block_tokens()) * prefix_.shape().full_pages);
  if (checkpointer_) checkpointer_->PlanSlice(prefix_.pool(), count, slice);
}

// Blocks are stored as soon as they fill, so that evicting one later costs nothing.
void SequenceKv::Commit(int begin, int end, StorePage store) {
  const bool has_full_group = prefix_.shape().full_pages > 0;
  for (int i = begin / block_tokens(); has_full_group && (i + 1) * block_tokens() <= end; ++i) {
    const BlockKey& key = prefix_.keys()[i];
    BlockPin& block = table_.block(i);
    // StoreUnstoredHits() did not see the device's blocks after the resume point.
    const bool is_unstored = checkpointer_ && !prefix_.IsStored({CacheGroup::kFull, i});
    if (prefix_.pool().Publish(key, block) || is_unstored) {
      store(key, block, i < prefix_.stored().disk_blocks);
    }
  }
  if (checkpointer_) checkpointer_->Commit(prefix_, end, store);
}

void SequenceKv::AddBlockShareTo(double& blocks) const {
  blocks += pages();
  if (checkpointer_) blocks -= checkpointer_->OthersShare();
  const int head = head_pages();
  // Sequences share only a prefix, so the pages after the first unshared one need not be read.
  for (int i = 0; i < table_.size(); ++i) {
    const BlockPin& block = table_[i].block;
    if (block && !block.is_last()) {
      blocks -= 1 - 1.0 / block.holders();
    } else if (i >= head) {
      break;
    }
  }
}

int SequenceKv::UnsharedPages() const {
  int shared = 0;
  ForEachPin([&](const BlockPin& pin) { shared += pin.is_last() ? 0 : 1; });
  return pages() - shared;
}

void SequenceKv::Classify(const ReuseForecast& forecast) const {
  BlockPool& pool = prefix_.pool();
  if (chain_) {
    for (const auto& [block, pin] : *chain_) pool.Classify(pin, forecast.ClassOf(block));
    return;
  }
  for (int i = 0; i < table_.size(); ++i) {
    if (table_[i].block) pool.Classify(table_[i].block, forecast.ClassOf(i));
  }
}

void SequenceKv::ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const {
  for (int i = 0; i < table_.size(); ++i) {
    if (table_[i].block) visit(table_[i].block);
  }
  if (checkpointer_) checkpointer_->ForEachPin(visit);
}

int SequenceKv::AdvanceTo(int end, int prompt_tokens) {
  planned_ = end;
  const int first_met = std::max(0, std::min(end, prompt_tokens) - counted_tokens_);
  counted_tokens_ += first_met;
  return first_met;
}

}  // namespace rekindle
