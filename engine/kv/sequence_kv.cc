#include "engine/kv/sequence_kv.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace rekindle {

void SequenceKv::Extend(std::string_view tenant, std::string_view salt,
                        std::span<const Token> tokens) {
  tokens_ = static_cast<int>(tokens.size());
  if (tokens_ < (std::ssize(keys_) + 1) * block_tokens_) return;
  ExtendBlockKeys(tenant, salt, tokens, keys_, block_tokens_);
}

void SequenceKv::Truncate(int blocks) {
  keys_.resize(blocks);
  tokens_ = std::min(tokens_, blocks * block_tokens_ + 1);
}

// A key also depends on all earlier tokens, so two chains that have parted never match again, and a
// binary search finds where they part.
int SequenceKv::SharedBlocks(const SequenceKv& other) const {
  const auto mine = std::span(keys_).first(std::min(keys_.size(), other.keys_.size()));
  if (mine.empty() || mine[0] != other.keys_[0]) return 0;
  const auto shared = [&](const BlockKey& key) { return key == other.keys_[&key - mine.data()]; };
  return static_cast<int>(std::partition_point(mine.begin(), mine.end(), shared) - mine.begin());
}

PerTier<int> SequenceKv::HeldBlocks() const {
  PerTier<int> held;
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (IsOnDevice(i)) {
      ++held[Tier::kDevice];
    } else if (i < stored_.tiers.size()) {
      ++held[stored_.tiers[i]];
    } else {
      break;
    }
  }
  return held;
}

PerTier<int> SequenceKv::UpdateHeldBlocks() {
  const PerTier<int> held = HeldBlocks();
  expected_hits_ = std::reduce(held.values.begin(), held.values.end());
  return held;
}

int SequenceKv::PinnedPrefixBlocks() const {
  const auto is_pinned = [this](const BlockKey& key) { return pool_->IsPinned(key); };
  return static_cast<int>(std::ranges::find_if_not(keys_, is_pinned) - keys_.begin());
}

int SequenceKv::EvictableBlocks() const {
  return static_cast<int>(std::ranges::count_if(
      keys_, [this](const BlockKey& key) { return pool_->Holds(key) && !pool_->IsPinned(key); }));
}

void SequenceKv::OpenPages(int blocks_to_compute) {
  expected_hits_ = std::max(0, expected_hits_ - blocks_to_compute);
  pages_.resize(pages_at_admission());
  missing_blocks_ = pages();
  const std::vector<Tier>& tiers = stored_.tiers;
  for (size_t i = 0; i < keys_.size(); ++i) {
    Page& page = pages_[i];
    page.block = pool_->Find(keys_[i]);
    if (page.block) {
      page.state = Page::State::kFull;
      --missing_blocks_;
    } else if (i < tiers.size() && (tiers[i] == Tier::kHost || blocks_to_compute-- <= 0)) {
      page.state = Page::State::kToLoad;
      ++loads_left_;
    }
  }
}

void SequenceKv::AllocateBlocks(int count) {
  for (; missing_blocks_ > 0; ++first_missing_) {
    Page& page = pages_[first_missing_];
    if (page.block) continue;
    if (count-- <= 0) return;
    page.block = pool_->Allocate();
    --missing_blocks_;
  }
}

void SequenceKv::ReleasePages() {
  while (!pages_.empty()) pages_.pop_back();
  planned_ = missing_blocks_ = first_missing_ = next_load_ = loads_left_ = 0;
  decoding_ = false;
}

PerTier<int> SequenceKv::UnsentLoads() const {
  PerTier<int> unsent;
  for (size_t i = next_load_; loads_left_ > 0 && i < pages_.size(); ++i) {
    if (pages_[i].state == Page::State::kToLoad) ++unsent[stored_.tiers[i]];
  }
  return unsent;
}

std::optional<Tier> SequenceKv::NextLoadTier() {
  for (; next_load_ < allocated_pages(); ++next_load_) {
    if (pages_[next_load_].state == Page::State::kToLoad) return stored_.tiers[next_load_];
  }
  return std::nullopt;
}

SequenceKv::PageLoad SequenceKv::BeginLoad(uint64_t id) {
  Page& page = pages_[next_load_];
  page.state = Page::State::kLoading;
  page.load = id;
  return {next_load_, stored_.tiers[next_load_], keys_[next_load_], std::move(page.block)};
}

bool SequenceKv::EndLoad(uint64_t id, PageLoad& load, std::optional<Tier> source) {
  if (load.page >= pages() || pages_[load.page].load != id) return false;
  Page& page = pages_[load.page];
  page.block = std::move(load.block);
  page.state = source ? Page::State::kFull : Page::State::kToCompute;
  // A block that was prefetched to the host tier after the lookup counts for the tier it came from.
  const bool prefetched =
      source == Tier::kHost && (load.tier == Tier::kNvme || load.tier == Tier::kShared);
  page.source = prefetched ? load.tier : source.value_or(Tier::kDevice);
  --loads_left_;
  return true;
}

void SequenceKv::StoreUnstoredHits(StoreBlock store) const {
  for (size_t i = stored_.tiers.size(); i < keys_.size(); ++i) {
    if (pages_[i].state != Page::State::kFull) continue;
    store(keys_[i], pages_[i].block, std::cmp_less(i, stored_.disk_blocks));
  }
}

void SequenceKv::SkipFullPages(Usage& usage) {
  while (planned_ < tokens_ - 1) {
    const Page& page = pages_[planned_ / block_tokens_];
    if (page.state != Page::State::kFull) return;
    usage.cached_tokens[page.source] +=
        AdvanceTo(std::min(planned_ + block_tokens_, tokens_ - 1), usage.prompt_tokens);
  }
}

int SequenceKv::ComputableTokens(int limit, bool may_sample) const {
  const int end = missing_blocks_ > 0 || !may_sample
                      ? std::min(allocated_pages() * block_tokens_, tokens_ - 1)
                      : tokens_;
  const int wanted_end = std::min(end, planned_ + limit);
  if (wanted_end <= planned_) return 0;
  int page = planned_ / block_tokens_;
  // Only the last token of a wholly cached prompt is computed on a full page.
  if (pages_[page].state == Page::State::kFull) return wanted_end - planned_;
  while (page * block_tokens_ < wanted_end && pages_[page].state == Page::State::kToCompute) ++page;
  return std::max(0, std::min(wanted_end, page * block_tokens_) - planned_);
}

// The last page, which was set aside for the next token, receives the copy and takes the place of
// the full one.
void SequenceKv::CopyLastPageIfFull(std::vector<BlockCopy>& copies,
                                    std::vector<BlockPin>& sources) {
  const auto full = pages_.begin() + planned_ / block_tokens_;
  if (full->state != Page::State::kFull) return;
  copies.push_back({full->block.id(), pages_.back().block.id()});
  sources.push_back(std::move(full->block));
  pages_.erase(full);
}

std::vector<BlockId> SequenceKv::PlanTokens(int count, Usage& usage) {
  usage.computed_tokens += AdvanceTo(planned_ + count, usage.prompt_tokens);
  if (planned_ >= tokens_) decoding_ = true;
  std::vector<BlockId> table(BlocksFor(planned_, block_tokens_));
  for (size_t i = 0; i < table.size(); ++i) table[i] = pages_[i].block.id();
  return table;
}

// Blocks are stored as soon as they fill, so that evicting one later costs nothing.
void SequenceKv::Commit(int begin, int end, StoreBlock store) {
  for (int i = begin / block_tokens_; (i + 1) * block_tokens_ <= end; ++i) {
    BlockPin& block = pages_[i].block;
    if (pool_->Publish(keys_[i], block)) store(keys_[i], block, i < stored_.disk_blocks);
  }
}

void SequenceKv::AddBlockShareTo(double& blocks) const {
  blocks += static_cast<double>(pages_.size());
  // Sequences share only a prefix, so the pages after the first unshared one need not be read.
  for (const Page& page : pages_) {
    if (!page.block || page.block.is_last()) break;
    blocks -= 1 - 1.0 / page.block.holders();
  }
}

int SequenceKv::UnsharedPages() const {
  return static_cast<int>(std::ranges::count_if(
      pages_, [](const Page& page) { return !page.block || page.block.is_last(); }));
}

void SequenceKv::Classify(const ReuseForecast& forecast) const {
  for (int i = 0; i < pages(); ++i) {
    if (pages_[i].block) pool_->Classify(pages_[i].block, forecast.ClassOf(i));
  }
}

void SequenceKv::ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const {
  for (const Page& page : pages_) {
    if (page.block) visit(page.block);
  }
}

int SequenceKv::AdvanceTo(int end, int prompt_tokens) {
  planned_ = end;
  const int first_met = std::max(0, std::min(end, prompt_tokens) - counted_tokens_);
  counted_tokens_ += first_met;
  return first_met;
}

}  // namespace rekindle
