#include "tools/simulate/simulated_cache.h"

#include "agent/cache/cache_options.h"

namespace rekindle {
namespace {

CacheLimits LimitsFor(const SimulationContext& world) {
  CacheOptions options;
  options.block_bytes = world.block_bytes;
  options.engines = static_cast<int>(world.hardware.gpus_per_node);
  options.host_bytes = world.hardware.host_cache;
  options.nvme_bytes = world.hardware.nvme_cache;
  options.nvme_dirs = {"array"};
  options.eviction = world.deployment.eviction;
  CacheLimits limits = LimitsOf(options);
  limits.block_tokens = kBlockTokens;  // The ledger may have been compiled for another size.
  return limits;
}

}  // namespace

SimulatedCache::SimulatedCache(SimulationContext& world, SharedVolume& shared)
    : world_(world),
      shared_(shared),
      limits_(LimitsFor(world)),
      ledger_(limits_),
      prefetcher_(limits_, world.deployment.predictions, ledger_) {
  PlanSoon();
}

PerTier<Link> SimulatedCache::links() const {
  PerTier<Link> links = ledger_.links(world_.timeline.time());
  links[Tier::kShared] = shared_link_.Describe();
  links[Tier::kPeer] = world_.Describe(network_in_, network_time_);
  links[Tier::kPeer].usable = network_time_ > 0 && enabled();
  for (const Tier tier : kTiers) {
    links[tier].queued_bytes += expected_loads_[tier] * world_.block_bytes;
  }
  return links;
}

void SimulatedCache::Lookup(std::vector<BlockKey> keys, std::string tenant, SimulatedCache* peer,
                            int peer_blocks, LookupDone done) {
  const CallId call = ledger_.Lookup(keys, world_.timeline.time(), {}, std::move(tenant));
  lookups_[call] = [this, keys = std::move(keys), peer, peer_blocks,
                    done = std::move(done)](StoredPrefix prefix) mutable {
    std::vector<Tier>& tiers = prefix.tiers;
    while (peer != nullptr && std::ssize(tiers) < peer_blocks) {
      pulls_[keys[tiers.size()]] = peer;
      tiers.push_back(Tier::kPeer);
    }
    for (const size_t end = shared_.RunEnd(keys, tiers.size()); tiers.size() < end;) {
      pulls_.erase(keys[tiers.size()]);  // An earlier request may not have needed it.
      tiers.push_back(Tier::kShared);
    }
    done(std::move(prefix));
  };
  PlanSoon();
}

void SimulatedCache::LoadLocal(const BlockKey& key, SlotDone done) {
  slot_calls_[ledger_.Load(key, world_.timeline.time())] = std::move(done);
  PlanSoon();
}

void SimulatedCache::Load(const BlockKey& key, LoadDone done) {
  Fetch(key, std::move(done));
  prefetcher_.OnLoad(key);
}

void SimulatedCache::Fetch(const BlockKey& key, LoadDone done) {
  LoadLocal(key, [this, key, done = std::move(done)](const SlotAnswer& answer) mutable {
    if (!answer.slot) return LoadFromOutside(key, std::move(done));
    done(Loaded{answer.source, *answer.slot});
  });
}

void SimulatedCache::LoadFromOutside(const BlockKey& key, LoadDone done) {
  if (world_.Happens(world_.faults.failed_transfer)) return done(std::nullopt);
  if (const auto pull = pulls_.extract(key)) return Pull(*pull.mapped(), key, std::move(done));
  if (!shared_.Use(key)) return done(std::nullopt);
  const Nanos end = shared_link_.Read() + world_.Stall();
  world_.timeline.At(end, [done = std::move(done)]() mutable { done(Loaded{Tier::kShared}); });
}

void SimulatedCache::Pull(SimulatedCache& peer, const BlockKey& key, LoadDone done) {
  peer.LoadLocal(key, [this, &peer, key, done = std::move(done)](const SlotAnswer& answer) mutable {
    if (!answer.slot) return done(std::nullopt);
    const Nanos now = world_.timeline.now();
    const Nanos end = std::max(peer.network_out_.Reserve(now, network_time_),
                               network_in_.Reserve(now, network_time_)) +
                      ToNanos(world_.hardware.network_latency) + world_.Stall();
    world_.timeline.At(end, [&peer, key, slot = *answer.slot, done = std::move(done)]() mutable {
      peer.EndLoad(key, {Tier::kHost, slot});
      done(Loaded{Tier::kPeer});
    });
  });
}

// A block from outside passed through host memory, so the node keeps it.
void SimulatedCache::EndLoad(const BlockKey& key, const Loaded& loaded) {
  if (loaded.slot >= 0) {
    ledger_.EndLoad(loaded.slot);
    return PlanSoon();
  }
  Store(key, true, [this](const SlotAnswer& answer) {
    if (answer.slot) EndStore(*answer.slot, true);
  });
}

void SimulatedCache::Store(const BlockKey& key, bool to_disk, SlotDone done) {
  slot_calls_[ledger_.Store(key, world_.timeline.time(), to_disk)] = std::move(done);
  PlanSoon();
}

void SimulatedCache::EndStore(int slot, bool filled) {
  ledger_.EndStore(slot, filled, world_.timeline.time());
  PlanSoon();
}

void SimulatedCache::SlowStorage(int factor) {
  read_time_ *= factor;
  write_time_ *= factor;
  shared_link_.SlowDown(factor);
}

void SimulatedCache::Touch(const PrefixUse& visit) {
  const absl::Time now = world_.timeline.time();
  prefetcher_.OnVisit(visit, ledger_.Touch(visit, now), now);
  shared_link_.Write(visit.keys);
  PlanSoon();
}

void SimulatedCache::Prefetch(PrefetchSource source, std::vector<BlockKey> keys) {
  prefetcher_.Ask(source, std::move(keys), world_.timeline.time());
  PlanSoon();
}

void SimulatedCache::OnDevice(std::span<const BlockChange> changes) {
  if (changes.empty() || !prefetcher_.predicts()) return;
  prefetcher_.OnDevice(changes, world_.timeline.time());
  PlanSoon();
}

absl::Time SimulatedCache::PlanPrefetches() {
  const PrefetchPlan plan = prefetcher_.Plan([this] { return links(); }, world_.timeline.time());
  for (const int slot : plan.ended) ledger_.EndLoad(slot);
  for (const BlockKey& key : plan.loads) {
    Fetch(key, [this, key](std::optional<Loaded> loaded) {
      if (loaded && loaded->slot < 0) EndLoad(key, *loaded);
      prefetcher_.Fetched(key, loaded ? std::optional(loaded->slot) : std::nullopt);
      PlanSoon();
    });
  }
  return plan.wake_at;
}

void SimulatedCache::Rewrite() {
  if (limits_.disks > 0) disk_.Reserve(world_.timeline.now(), write_time_);
}

void SimulatedCache::PlanSoon() {
  if (!std::exchange(plan_is_due_, true)) world_.timeline.After(0, [this] { PlanNow(); });
}

void SimulatedCache::PlanNow() {
  const absl::Time prefetcher_wakes_at = PlanPrefetches();
  plan_is_due_ = false;
  CachePlan plan = ledger_.Plan(world_.timeline.time());
  plan.wake_at = std::min(plan.wake_at, prefetcher_wakes_at);
  for (const DiskJob& job : plan.jobs) StartJob(job);
  changes_.insert(changes_.end(), plan.changes.begin(), plan.changes.end());
  for (LookupAnswer& answer : plan.lookups) {
    lookups_.extract(answer.call).mapped()(std::move(answer.prefix));
  }
  for (const auto* answers : {&plan.loads, &plan.stores}) {
    for (const SlotAnswer& answer : *answers) slot_calls_.extract(answer.call).mapped()(answer);
  }
  if (plan.wake_at >= wake_at_) return;
  wake_at_ = plan.wake_at;
  world_.timeline.At(absl::ToUnixNanos(wake_at_ + absl::Nanoseconds(0.75)), [this, due = wake_at_] {
    if (wake_at_ != due) return;  // An earlier timer took its place.
    wake_at_ = absl::InfiniteFuture();
    PlanSoon();
  });
}

// The disk starts empty, and only moving a block takes it any time.
void SimulatedCache::StartJob(const DiskJob& job) {
  const Nanos now = world_.timeline.now();
  const bool reads = job.kind == DiskJob::Kind::kRead;
  Nanos end = now;
  bool fails = false;
  if (reads || job.kind == DiskJob::Kind::kWrite) {
    end = disk_.Reserve(now, reads ? read_time_ : write_time_) + disk_latency_ + world_.Stall();
    fails = world_.Happens(world_.faults.failed_transfer);
  }
  world_.timeline.At(end, [this, id = job.id, fails] {
    ledger_.Finished(id, fails ? std::optional(CacheFault::kIo) : std::nullopt,
                     world_.timeline.time());
    PlanSoon();
  });
}

}  // namespace rekindle
