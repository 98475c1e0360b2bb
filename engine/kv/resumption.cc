#include "engine/kv/resumption.h"

#include <algorithm>
#include <utility>

namespace rekindle {

void Resumption::Begin(const CachedPrefix& prefix, const RewriteForecast& rewrite, Tier farthest,
                       bool computes, PageTable& table) {
  const int best_point = prefix.FindResumePoint();
  const int cached_end = prefix.FindCachedEnd();
  point_ = farthest == kTiers.back() ? best_point : prefix.FindResumePoint(farthest);
  if (attempts_++ == 0) {
    first_point_ = point_;
    absent_blocks_ = std::max(0, cached_end - best_point);
  }
  has_missed_ = false;
  schedule_.emplace(prefix, rewrite, point_, cached_end);
  sources_.resize(std::max<size_t>(sources_.size(), point_ + 1), Tier::kDevice);

  checkpoint_.clear();
  window_pages_ = 0;
  prefix.ForEachCheckpointPage(point_, [&](GroupBlock of, int page, const BlockKey& key) {
    BlockPin found = prefix.pool().Find(key);
    if (found) prefix.pool().SetKeeping(found, Keeping::kNormal);
    table.Append(std::move(found), prefix.StoredTier(of));
    checkpoint_.push_back({of, page});
    if (of.group == CacheGroup::kWindow) ++window_pages_;
  });
  if (computes) {
    const int window = WindowPages::PagesFor(prefix, prefix.tokens() + 1);
    for (; window_pages_ < window; ++window_pages_) table.Append();
    for (int page = 0; page < prefix.shape().state_pages; ++page) table.Append();
  }
  head_pages_ = table.size();
}

Resumption::PageName Resumption::NameOf(int index) const {
  if (index < head_pages_) return checkpoint_[index];
  return {{CacheGroup::kFull, index - head_pages_}, 0};
}

int Resumption::PagesToReserve(const CachedPrefix& prefix, const PageTable& table,
                               int max_tokens) const {
  const CacheShape& shape = prefix.shape();
  const int snapshot = schedule_->empty() ? 0 : shape.state_pages;
  if (checkpoint_.empty()) return snapshot;
  // The pages of a checkpoint that it alone holds make room for the next.
  if (!table[0].block || table[0].block.is_last()) return 0;
  const int first = checkpoint_.front().of.block;
  return snapshot +
         WindowPages::BlocksSoonPassed(prefix, first, point_, max_tokens) * shape.window_pages;
}

void Resumption::OnLoad(GroupBlock of, std::optional<Tier> source) {
  if (source) sources_[of.block] = std::max(sources_[of.block], *source);
  has_missed_ = has_missed_ || !source;
}

Tier Resumption::SourceOf(const CachedPrefix& prefix, int block) const {
  // With no full group, the blocks before the window have no pages, and count as its first.
  const bool has_pages = prefix.shape().full_pages > 0 || checkpoint_.empty();
  return sources_[has_pages ? block : std::max(block, checkpoint_.front().of.block)];
}

std::unique_ptr<Checkpointer> Resumption::Finish(const CachedPrefix& prefix, PageTable& table,
                                                 CheckpointTotals& totals) {
  const auto count = [&](int blocks, int64_t& requests, int64_t& tokens) {
    if (blocks <= 0) return;
    ++requests;
    tokens += int64_t{blocks} * prefix.block_tokens();
  };
  count(absent_blocks_, totals.absent, totals.absent_tokens);
  count(first_point_ - point_, totals.failed, totals.failed_tokens);

  const int state_pages = prefix.shape().state_pages;
  const int snapshot_pages = point_ > 0 ? state_pages : 0;
  std::vector<BlockPin> live = table.Take(head_pages_ - state_pages, state_pages);
  std::vector<BlockPin> snapshot =
      table.Take(static_cast<int>(checkpoint_.size()) - snapshot_pages, snapshot_pages);
  WindowPages window(prefix, point_, table.Take(0, window_pages_));
  return std::make_unique<Checkpointer>(prefix, point_, std::move(window),
                                        StatePages(point_, std::move(snapshot), std::move(live)),
                                        std::move(*schedule_), totals);
}

}  // namespace rekindle
