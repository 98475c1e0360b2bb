#include "agent/cache/tiers/eviction_policy.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

#include "agent/cache/tiers/block_table.h"
#include "engine/kv/retention/eviction_queue.h"

namespace rekindle {
namespace {

// Keeping millions of blocks in order would cost memory, and time at every use. So this keeps a
// heap of only the oldest sixteenth, and scans the table again when those are gone.
//
// Every unpinned block that ranks before `horizon_` is in the heap. The heap may also hold entries
// that are out of date, which are dropped when they reach the top.
class LruPolicy final : public EvictionPolicy {
 public:
  void Offer(const BlockTable& table, int block) override {
    if (!Gather(table, block)) return;
    std::ranges::push_heap(oldest_, std::greater());
    if (Trim(table)) std::ranges::make_heap(oldest_, std::greater());
  }

  std::optional<int> Victim(const BlockTable& table) override {
    while (!oldest_.empty() || Refill(table)) {
      const auto [used_ns, block] = oldest_.front();
      if (!table.pinned(block) && table.used_ns(block) == used_ns) return block;
      std::ranges::pop_heap(oldest_, std::greater());
      oldest_.pop_back();
    }
    return std::nullopt;
  }

  std::optional<int> Oldest(const BlockTable& table) override { return Victim(table); }
  bool IsWorthWriting(const BlockTable& /*table*/, ReuseClass /*kind*/) override { return true; }

 private:
  using Rank = std::pair<int64_t, int>;  // A block's time of use and its number.
  static constexpr Rank kNoHorizon = {std::numeric_limits<int64_t>::max(), 0};

  bool Gather(const BlockTable& table, int block) {
    const Rank rank = {table.used_ns(block), block};
    if (rank >= horizon_) return false;
    oldest_.push_back(rank);
    return true;
  }

  // If the heap has grown to twice its share of the table, this keeps only the older half and
  // returns true. The entries are then no longer in heap order.
  bool Trim(const BlockTable& table) {
    const int share = 8 + table.numbers() / 16;
    if (std::ssize(oldest_) / 2 < share) return false;
    std::ranges::nth_element(oldest_, oldest_.begin() + share);
    horizon_ = oldest_[share];
    oldest_.resize(share);
    return true;
  }

  bool Refill(const BlockTable& table) {
    if (std::exchange(horizon_, kNoHorizon) == kNoHorizon) return false;
    for (int block = 0; block < table.numbers(); ++block) {
      if (!table.pinned(block) && Gather(table, block)) Trim(table);
    }
    std::ranges::make_heap(oldest_, std::greater());
    return !oldest_.empty();
  }

  std::vector<Rank> oldest_;
  // No block ranks before the initial horizon, so the first Victim() scans the table.
  Rank horizon_ = {std::numeric_limits<int64_t>::min(), 0};
};

class AdaptivePolicy final : public EvictionPolicy {
 public:
  AdaptivePolicy(const ReuseModel& model, const absl::Time& now, bool is_last_tier)
      : now_(now), victims_(model, is_last_tier) {}

  void Offer(const BlockTable& table, int block) override {
    victims_.Offer(block, Describe(table, block));
    by_age_.Offer(table, block);
  }

  std::optional<int> Victim(const BlockTable& table) override {
    const auto describe = [&](int block) {
      return table.pinned(block) ? std::nullopt : std::optional(Describe(table, block));
    };
    return victims_.Victim(table.numbers(), describe, absl::ToUnixNanos(now_));
  }

  std::optional<int> Oldest(const BlockTable& table) override { return by_age_.Victim(table); }

  bool IsWorthWriting(const BlockTable& table, ReuseClass kind) override {
    const std::optional<int> victim = Victim(table);
    return !victim || victims_.IsWorthWriting(kind, Describe(table, *victim));
  }

 private:
  static IdleBlock Describe(const BlockTable& table, int block) {
    return {table.used_ns(block), table.kind(block)};
  }

  const absl::Time& now_;
  EvictionQueue victims_;
  LruPolicy by_age_;
};

}  // namespace

std::unique_ptr<EvictionPolicy> NewLruPolicy() { return std::make_unique<LruPolicy>(); }

std::unique_ptr<EvictionPolicy> NewAdaptivePolicy(const ReuseModel& model, const absl::Time& now,
                                                  bool is_last_tier) {
  return std::make_unique<AdaptivePolicy>(model, now, is_last_tier);
}

}  // namespace rekindle
