#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "agent/cache/prefetch/prefetcher.h"
#include "agent/cache/tiers/tier_planner.h"
#include "core/report.h"
#include "tools/simulate/shared_link.h"
#include "tools/simulate/shared_volume.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// One node's tiers: the production TierPlanner over a modelled disk, with the shared volume and
// other nodes behind modelled links. Callbacks run later, never within the call.
class SimulatedCache {
 public:
  // Where a block is, ready to cross PCIe. Give it back with EndLoad().
  struct Loaded {
    Tier source = Tier::kHost;
    int slot = -1;  // None for a block from outside the node.
  };
  using LookupDone = absl::AnyInvocable<void(StoredPrefix)>;
  using LoadDone = absl::AnyInvocable<void(std::optional<Loaded>)>;
  using SlotDone = absl::AnyInvocable<void(const SlotAnswer&)>;

  SimulatedCache(SimulationContext& world, SharedVolume& shared);

  bool enabled() const { return limits_.slots > 0 || shared_.enabled(); }
  int64_t host_blocks() const { return limits_.host_tier ? limits_.slots : 0; }
  PerTier<Link> links() const;
  void ExpectLoads(const PerTier<int>& change) {
    for (const Tier tier : kTiers) expected_loads_[tier] += change[tier];
  }

  // What the node lacks of the first `peer_blocks` is pulled from `peer`, which may be null.
  void Lookup(std::vector<BlockKey> keys, std::string tenant, SimulatedCache* peer, int peer_blocks,
              LookupDone done);
  void Load(const BlockKey& key, LoadDone done);
  void EndLoad(const BlockKey& key, const Loaded& loaded);
  // If the answer has a slot, EndStore() must follow.
  void Store(const BlockKey& key, bool to_disk, SlotDone done);
  void EndStore(int slot, bool filled);
  void Touch(const PrefixUse& visit);
  void Prefetch(PrefetchSource source, std::vector<BlockKey> keys);
  void OnDevice(std::span<const BlockChange> changes);
  // The disk's part of writing a block that it has already.
  void Rewrite();
  // The disks and the link to the shared volume.
  void SlowStorage(int factor);

  AgentReport TakeReport() { return {{}, std::exchange(changes_, {}), links()}; }
  int64_t disk_read_bytes() const { return ledger_.reads().total_bytes(); }
  int64_t disk_write_bytes() const { return ledger_.writes().total_bytes(); }
  const Prefetcher& prefetcher() const { return prefetcher_; }

 private:
  void Fetch(const BlockKey& key, LoadDone done);
  // Returns when to call it again.
  absl::Time PlanPrefetches();
  void LoadLocal(const BlockKey& key, SlotDone done);
  void LoadFromOutside(const BlockKey& key, LoadDone done);
  void Pull(SimulatedCache& peer, const BlockKey& key, LoadDone done);
  void PlanSoon();
  void PlanNow();
  void StartJob(const DiskJob& job);

  SimulationContext& world_;
  SharedVolume& shared_;
  const CacheLimits limits_;
  TierPlanner ledger_;
  Prefetcher prefetcher_;
  absl::flat_hash_map<CallId, LookupDone> lookups_;
  absl::flat_hash_map<CallId, SlotDone> slot_calls_;
  absl::flat_hash_map<BlockKey, SimulatedCache*> pulls_;
  std::vector<BlockChange> changes_;
  PerTier<int> expected_loads_;
  bool plan_is_due_ = false;
  absl::Time wake_at_ = absl::InfiniteFuture();

  FifoResource disk_;  // Reads and writes take turns.
  SharedLink shared_link_{world_, shared_};
  FifoResource network_in_;
  FifoResource network_out_;
  Nanos read_time_ = world_.BlockTime(world_.hardware.nvme_read_rate);
  Nanos write_time_ = world_.BlockTime(world_.hardware.nvme_write_rate);
  const Nanos disk_latency_ = ToNanos(world_.hardware.nvme_latency);
  const Nanos network_time_ = world_.BlockTime(world_.hardware.network_rate);
};

}  // namespace rekindle
