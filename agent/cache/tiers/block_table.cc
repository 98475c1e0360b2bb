#include "agent/cache/tiers/block_table.h"

#include <limits>

#include "core/base/status.h"

namespace rekindle {

std::optional<int> BlockTable::TakeVictim() {
  const std::optional<int> victim = Victim();
  if (victim) policy_->OnEvict(*victim);
  return victim;
}

absl::Time BlockTable::OldestUse() {
  const std::optional<int> oldest = Oldest();
  return oldest ? used(*oldest) : absl::InfiniteFuture();
}

int BlockTable::BlocksWorthWriting(const ReuseForecast& forecast) {
  if (policy_->IsWorthWriting(forecast.own)) return std::numeric_limits<int>::max();
  return policy_->IsWorthWriting(forecast.shared) ? forecast.shared_blocks : 0;
}

int BlockTable::Add(const BlockKey& key, absl::Time used, ReuseClass kind) {
  if (free_.empty()) {
    if (numbers_ % Entries::kPiece == 0) {
      entries_.pieces.push_back(std::make_unique<std::array<Entry, Entries::kPiece>>());
    }
    free_.push_back(numbers_++);
  }
  const int block = free_.back();
  free_.pop_back();
  entries_[block] = {.key = key, .used_ns = absl::ToUnixNanos(used), .pins = 1, .kind = kind};
  const bool is_new = by_key_.insert(block).second;
  REKINDLE_CHECK(is_new);
  policy_->OnAdd(block);
  return block;
}

void BlockTable::Use(int block, absl::Time used, ReuseClass kind) {
  Pin(block);
  if (absl::ToUnixNanos(used) > used_ns(block)) policy_->OnUse(block);
  entries_[block].used_ns = absl::ToUnixNanos(used);
  entries_[block].kind = kind;
  Unpin(block);
}

void BlockTable::Unpin(int block) {
  REKINDLE_CHECK(pinned(block));
  if (--entries_[block].pins == 0) policy_->Offer(block);
}

void BlockTable::Hide(int block) {
  const auto found = by_key_.find(block);
  if (found != by_key_.end() && *found == block) by_key_.erase(found);
}

void BlockTable::Remove(int block) {
  policy_->OnRemove(block);
  Pin(block);
  Hide(block);
  free_.push_back(block);
}

}  // namespace rekindle
