#include "engine/kv/retention/eviction_queue.h"

#include <algorithm>
#include <functional>
#include <tuple>

namespace rekindle {
namespace {

// A write wears the disk, so the new block must be expected to give this many more hits than the
// victim, which is the block that it evicts, would have given.
constexpr double kWriteCost = 0.25;
// kWriteCost is waived if the new block is worth this many times the victim, because room is then
// plainly not short.
constexpr double kPlentyRatio = 4;
// A block is also written if it would give over kLikely hits on a disk that is kLargerDisk times
// the size. It is then part of the working set, which plain recency may order better than the model
// does.
constexpr double kLargerDisk = 8;
constexpr double kLikely = 0.6;
// No write is refused until its class has seen this many uses.
constexpr double kLeastUses = 32;

}  // namespace

bool EvictionQueue::Entry::operator>(const Entry& other) const {
  return std::tie(worth, used_ns, number) > std::tie(other.worth, other.used_ns, other.number);
}

void EvictionQueue::Offer(int number, IdleBlock block) {
  if (changes_left_ <= 0) return;
  --changes_left_;
  const Entry entry = {Worth(block), number, block.used_ns};
  if (horizon_ && entry > *horizon_) return;
  worst_.push_back(entry);
  std::ranges::push_heap(worst_, std::greater());
}

std::optional<int> EvictionQueue::Victim(int numbers, Describe describe, int64_t now_ns) {
  now_ns_ = now_ns;
  while (true) {
    if (changes_left_ <= 0 || (worst_.empty() && horizon_)) Rescan(numbers, describe);
    if (worst_.empty()) return std::nullopt;
    const Entry top = worst_.front();
    const std::optional<IdleBlock> block = describe(top.number);
    const bool is_current = block && block->used_ns == top.used_ns;
    if (is_current && !(Worth(*block) > top.worth)) return top.number;
    std::ranges::pop_heap(worst_, std::greater());
    worst_.pop_back();
    if (is_current) Offer(top.number, *block);
  }
}

bool EvictionQueue::IsWorthWriting(ReuseClass kind, IdleBlock victim) const {
  if (model_.uses(kind) < kLeastUses) return true;
  // The rent is what the victim's room earns, in hits of the new block for each second.
  const double rent = Worth(victim) / Saving(kind);
  return model_.HitDensity(kind, 0) > kPlentyRatio * rent || model_.Gain(kind, rent) > kWriteCost ||
         model_.Gain(kind, rent / kLargerDisk) > kLikely;
}

void EvictionQueue::Rescan(int numbers, Describe describe) {
  const size_t share = 8 + numbers / 16;
  worst_.clear();
  horizon_.reset();
  for (int number = 0; number < numbers; ++number) {
    const std::optional<IdleBlock> block = describe(number);
    if (!block) continue;
    const Entry entry = {Worth(*block), number, block->used_ns};
    if (horizon_ && entry > *horizon_) continue;
    worst_.push_back(entry);
    if (worst_.size() > 2 * share) KeepWorst(share);
  }
  if (worst_.size() > share) KeepWorst(share);
  std::ranges::make_heap(worst_, std::greater());
  changes_left_ = 2 * static_cast<int64_t>(share);
}

void EvictionQueue::KeepWorst(size_t count) {
  const auto last = worst_.begin() + static_cast<ptrdiff_t>(count) - 1;
  std::ranges::nth_element(worst_, last, [](const Entry& a, const Entry& b) { return b > a; });
  horizon_ = *last;
  worst_.resize(count);
}

}  // namespace rekindle
