#include "engine/kv/page_table.h"

#include <algorithm>

namespace rekindle {

void PageTable::Append(BlockPin found, std::optional<Tier> stored) {
  if (found) {
    pages_.push_back({std::move(found), Page::State::kFull});
    return;
  }
  pages_.push_back({{},
                    stored ? Page::State::kToLoad : Page::State::kToCompute,
                    stored.value_or(Tier::kDevice)});
  ++missing_blocks_;
  if (stored) ++loads_left_;
}

std::vector<BlockPin> PageTable::Take(int first, int count) {
  std::vector<BlockPin> blocks(count);
  for (int i = 0; i < count; ++i) blocks[i] = std::move(pages_[first + i].block);
  pages_.erase(pages_.begin() + first, pages_.begin() + first + count);
  first_missing_ = std::max(0, first_missing_ - count);
  next_load_ = size();
  return blocks;
}

void PageTable::Clear() {
  while (!pages_.empty()) pages_.pop_back();
  missing_blocks_ = first_missing_ = next_load_ = loads_left_ = 0;
}

void PageTable::AllocateBlocks(BlockPool& pool, int count) {
  for (; missing_blocks_ > 0; ++first_missing_) {
    Page& page = pages_[first_missing_];
    if (page.block) continue;
    if (count-- <= 0) return;
    page.block = pool.Allocate();
    --missing_blocks_;
  }
}

PerTier<int> PageTable::UnsentLoads() const {
  PerTier<int> unsent;
  for (int i = next_load_; loads_left_ > 0 && i < size(); ++i) {
    if (pages_[i].state == Page::State::kToLoad) ++unsent[pages_[i].source];
  }
  return unsent;
}

void PageTable::DropUnsentLoads() {
  for (; next_load_ < size(); ++next_load_) {
    Page& page = pages_[next_load_];
    if (page.state != Page::State::kToLoad) continue;
    page.state = Page::State::kToCompute;
    --loads_left_;
  }
}

std::optional<int> PageTable::NextLoad() {
  for (; next_load_ < allocated_pages(); ++next_load_) {
    if (pages_[next_load_].state == Page::State::kToLoad) return next_load_;
  }
  return std::nullopt;
}

BlockPin PageTable::BeginLoad(int index, uint64_t id) {
  Page& page = pages_[index];
  page.state = Page::State::kLoading;
  page.load = id;
  return std::move(page.block);
}

void PageTable::EndLoad(int index, BlockPin block, std::optional<Tier> source) {
  Page& page = pages_[index];
  page.block = std::move(block);
  page.state = source ? Page::State::kFull : Page::State::kToCompute;
  // A block that was prefetched to the host tier after the lookup counts for the tier it came from.
  const bool prefetched =
      source == Tier::kHost && (page.source == Tier::kNvme || page.source == Tier::kShared);
  if (!prefetched) page.source = source.value_or(Tier::kDevice);
  --loads_left_;
}

}  // namespace rekindle
