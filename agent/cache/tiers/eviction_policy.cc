#include "agent/cache/tiers/eviction_policy.h"

#include <cstdint>

#include "agent/cache/tiers/block_table.h"
#include "engine/kv/retention/age_queue.h"
#include "engine/kv/retention/lru_guard.h"

namespace rekindle {
namespace {

class LruPolicy final : public EvictionPolicy {
 public:
  void Offer(int block) override {
    by_age_.Offer(block, table().used_ns(block), table().numbers());
  }
  std::optional<int> Victim() override { return Oldest(); }
  std::optional<int> Oldest() override { return OldestIn(table(), by_age_); }

  static std::optional<int> OldestIn(const BlockTable& table, AgeQueue& by_age) {
    return by_age.Oldest(table.numbers(), [&](int block) {
      return table.pinned(block) ? std::nullopt : std::optional(table.used_ns(block));
    });
  }

 private:
  AgeQueue by_age_;
};

class AdaptivePolicy final : public EvictionPolicy, private TierPages {
 public:
  AdaptivePolicy(LruGuard& guard, const absl::Time& now)
      : guard_(guard), now_(now), victims_(guard.AddTable(*this)) {}

  void Offer(int block) override {
    victims_.Offer(block, {table().used_ns(block), table().kind(block)});
    by_age_.Offer(block, table().used_ns(block), numbers());
  }
  std::optional<int> Victim() override { return victims_.Victim(absl::ToUnixNanos(now_)); }
  std::optional<int> Oldest() override { return LruPolicy::OldestIn(table(), by_age_); }
  bool IsWorthWriting(ReuseClass kind) override {
    return victims_.IsWorthWriting(kind, absl::ToUnixNanos(now_));
  }

  void OnAdd(int block) override { guard_.OnAdd(victims_, block); }
  void OnUse(int block) override { victims_.OnUse(block); }
  void OnEvict(int block) override { victims_.OnEvict(block); }
  void OnRemove(int block) override { victims_.OnRemove(block); }

 private:
  int numbers() const override { return table().numbers(); }
  std::optional<IdleBlock> Idle(int block) const override {
    if (table().pinned(block)) return std::nullopt;
    return IdleBlock{table().used_ns(block), table().kind(block)};
  }
  BlockKey KeyOf(int block) const override { return table().key(block); }
  std::optional<int> NumberOf(const BlockKey& key) const override { return table().Find(key); }

  LruGuard& guard_;
  const absl::Time& now_;
  GuardedQueue& victims_;
  AgeQueue by_age_;
};

}  // namespace

std::unique_ptr<EvictionPolicy> NewLruPolicy() { return std::make_unique<LruPolicy>(); }

std::unique_ptr<EvictionPolicy> NewAdaptivePolicy(LruGuard& guard, const absl::Time& now) {
  return std::make_unique<AdaptivePolicy>(guard, now);
}

}  // namespace rekindle
