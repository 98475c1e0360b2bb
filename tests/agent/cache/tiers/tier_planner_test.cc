#include "agent/cache/tiers/tier_planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "agent/cache/tiers/device_index.h"
#include "agent/cache/tiers/nvme_saver.h"
#include "tests/agent/cache/test_blocks.h"

namespace rekindle {
namespace {

using Kind = DiskJob::Kind;

constexpr int64_t kBytes = 1000;
constexpr absl::Time kStart = absl::FromUnixSeconds(1000);

CacheLimits Limits(int slots, int disks, int blocks_per_disk) {
  return {.slots = slots,
          .disks = disks,
          .disk_quota_bytes = blocks_per_disk * kBytes,
          .block_bytes = kBytes,
          .file_bytes = kBytes};
}

// A planner on a virtual clock, beside a trivial model of what memory and the disks really hold. It
// checks every plan against that model.
struct World {
  explicit World(const CacheLimits& world_limits)
      : limits(world_limits), planner(limits), memory(limits.slots), disks(limits.disks) {}

  void Lookup(const std::vector<BlockKey>& keys) { calls[planner.Lookup(keys, now)] = {{}, now}; }
  void Load(const BlockKey& key) { calls[planner.Load(key, now)] = {key, now}; }
  void Store(const BlockKey& key, bool to_disk = true) {
    calls[planner.Store(key, now, to_disk)] = {key, now};
  }

  void EndLoad(size_t index) {
    const auto [slot, key] = Take(loaded, index);
    EXPECT_EQ(memory[slot], key) << "a slot changed while a load had it";
    planner.EndLoad(slot);
  }

  void EndStore(size_t index, bool filled) {
    const auto [slot, key] = Take(reserved, index);
    if (filled) memory[slot] = key;
    planner.EndStore(slot, filled, now);
  }

  void Finish(size_t index, std::optional<CacheFault> fault = std::nullopt) {
    const DiskJob job = Take(jobs, index);
    std::set<BlockKey>& disk = disks[job.disk];
    std::vector<StoredFile> found;
    if (job.kind != Kind::kRead && job.kind != Kind::kWrite) fault = std::nullopt;
    for (const StoredFile& file : job.files) {
      if (job.kind == Kind::kRemove) disk.erase(file.key);
      if (job.kind == Kind::kProbe && disk.contains(file.key))
        found.push_back({file.key, 0, kBytes, kStart});
      if (job.kind == Kind::kRead) {
        EXPECT_TRUE(disk.contains(file.key)) << "a file was removed under a read";
        if (fault == CacheFault::kMissing) disk.erase(file.key);
        if (!fault) memory[job.slot] = file.key;
      }
      if (job.kind == Kind::kWrite && !fault) {
        EXPECT_EQ(memory[job.slot], file.key) << "a slot changed under a write";
        disk.insert(file.key);
        EXPECT_LE(std::ssize(disk) * kBytes, limits.disk_quota_bytes);
      }
    }
    if (job.kind == Kind::kList) {
      for (const BlockKey& key : disk) found.push_back({key, 0, kBytes, kStart});
    }
    if (!found.empty()) planner.Found(job.id, found, now);
    planner.Finished(job.id, fault, now);
  }

  void Plan() {
    saver.Plan(now);
    const CachePlan plan = planner.Plan(now);
    bool again = !plan.recalls.empty();
    EXPECT_GT(plan.wake_at, now);
    wake_at = plan.wake_at;
    for (const BlockChange& change : plan.changes) {
      std::set<BlockKey>& held = reported[change.tier];
      EXPECT_TRUE(change.held ? held.insert(change.key).second : held.erase(change.key) == 1);
    }
    for (const LookupAnswer& answer : plan.lookups) {
      Answered(answer.call);
      last_prefix = answer.prefix;
    }
    for (const SlotAnswer& answer : plan.loads) {
      if (saver.TakeLoad(answer, now)) {
        again = true;
        continue;
      }
      const BlockKey key = Answered(answer.call);
      if (!answer.slot) continue;
      EXPECT_EQ(memory.at(*answer.slot), key);
      loaded.emplace_back(*answer.slot, key);
      ++hits;
    }
    for (const SlotAnswer& answer : plan.stores) {
      const BlockKey key = Answered(answer.call);
      if (!answer.slot) continue;
      Overwrite(*answer.slot);
      reserved.emplace_back(*answer.slot, key);
    }
    for (const DiskJob& job : plan.jobs) {
      if (job.kind == Kind::kRead) Overwrite(job.slot);
      jobs.push_back(job);
      EXPECT_LE(std::ranges::count(jobs, job.disk, &DiskJob::disk), limits.disk_jobs);
    }
    for (const auto& [id, call] : calls) EXPECT_LE(wake_at, call.second + limits.deadline);
    for (const BlockKey& key : plan.recalls) {
      Store(key);
      planner.RecallFinished(key);
    }
    if (again || saver.wants_plan()) Plan();
  }

  // An engine has computed these blocks, and keeps them.
  void Compute(const std::vector<BlockKey>& keys, bool to_disk) {
    for (const BlockKey& key : keys) {
      Store(key, to_disk);
      devices.Apply({{{key, Tier::kDevice, true}}}, now);
    }
  }

  void EndRequest(const std::vector<BlockKey>& keys) {
    now += absl::Milliseconds(1);
    planner.Touch({keys, static_cast<int>(keys.size())}, now);
    devices.Touch(keys, now);
  }

  void SaveAll() { saver.SaveAll(devices.InSavingOrder(planner.Contents(), now - limits.max_age)); }

  int64_t OnDisk(const std::vector<BlockKey>& keys) const {
    return std::ranges::count_if(keys, [&](const BlockKey& key) { return disks[0].contains(key); });
  }

  // Lets everything under way succeed, with no time passing.
  void Settle() {
    for (Plan(); !(jobs.empty() && loaded.empty() && reserved.empty()); Plan()) {
      while (!loaded.empty()) EndLoad(0);
      while (!reserved.empty()) EndStore(0, true);
      if (!jobs.empty()) Finish(0);
    }
    EXPECT_TRUE(calls.empty()) << "a call waits for nothing";
  }

  void Save(const std::vector<BlockKey>& keys) {
    now += absl::Milliseconds(1);
    for (const BlockKey& key : keys) Store(key);
    planner.Touch({keys}, now);
    Settle();
  }

  int64_t Running(Kind kind) const { return std::ranges::count(jobs, kind, &DiskJob::kind); }

  template <typename T>
  static T Take(std::vector<T>& items, size_t index) {
    T item = items.at(index);
    items.erase(items.begin() + static_cast<ptrdiff_t>(index));
    return item;
  }

  BlockKey Answered(CallId call) {
    const BlockKey key = calls.at(call).first;
    calls.erase(call);
    return key;
  }

  void Overwrite(int slot) {
    EXPECT_EQ(std::ranges::count(jobs, slot, &DiskJob::slot), 0) << "a disk still has the slot";
    for (const auto& store : reserved) EXPECT_NE(store.first, slot);
    memory.at(slot) = std::nullopt;
  }

  const CacheLimits limits;
  TierPlanner planner;
  DeviceIndex devices;
  NvmeSaver saver{limits, planner};
  absl::Time now = kStart;
  absl::Time wake_at;
  std::vector<std::optional<BlockKey>> memory;
  std::vector<std::set<BlockKey>> disks;
  std::map<CallId, std::pair<BlockKey, absl::Time>> calls;
  std::vector<std::pair<int, BlockKey>> loaded;
  std::vector<std::pair<int, BlockKey>> reserved;
  std::vector<DiskJob> jobs;
  PerTier<std::set<BlockKey>> reported;
  StoredPrefix last_prefix;
  int hits = 0;
};

void TakeRandomStep(World& world, const std::vector<BlockKey>& keys, std::mt19937& random) {
  const auto below = [&](size_t limit) { return random() % limit; };
  const size_t first = below(keys.size());
  const size_t action = below(100);
  world.now += absl::Milliseconds(below(200) == 0 ? below(8000) : below(20));
  if (action < 5) {
    world.Lookup({keys.begin() + static_cast<ptrdiff_t>(first), keys.end()});
  } else if (action < 20) {
    world.Load(keys[first]);
  } else if (action < 35) {
    world.Store(keys[first]);
  } else if (action < 50 && !world.loaded.empty()) {
    world.EndLoad(below(world.loaded.size()));
  } else if (action < 65 && !world.reserved.empty()) {
    world.EndStore(below(world.reserved.size()), below(8) != 0);
  } else if (action < 90 && !world.jobs.empty()) {
    const std::optional<CacheFault> fault = kCacheFaults[below(kCacheFaults.size())];
    world.Finish(below(world.jobs.size()), below(15) == 0 ? fault : std::nullopt);
  }
  if (below(3) != 0) world.Plan();
}

TEST(TierPlannerTest, RandomCallsFaultsAndHangsAgreeWithTheModel) {
  const std::vector<BlockKey> keys = Chain("a", 24);
  int hits = 0;
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    CacheLimits limits = Limits(1 + seed % 11, seed % 4, 1 + seed % 7);
    limits.host_tier = limits.disks == 0 || seed % 3 != 0;
    limits.disk_jobs = 2 + seed % 5;
    if (seed % 2 == 1) limits.eviction = EvictionMode::kAdaptive;
    if (seed % 5 == 0) limits.max_age = absl::Seconds(2);
    World world(limits);
    for (std::set<BlockKey>& disk : world.disks) {
      for (int i = 0; i < 8; ++i) disk.insert(keys[random() % keys.size()]);
    }
    for (int step = 0; step < 1500; ++step) TakeRandomStep(world, keys, random);
    hits += world.hits;

    world.Settle();
    EXPECT_TRUE(world.planner.settled());
    std::set<BlockKey> on_disk;
    int64_t files = 0;
    for (const std::set<BlockKey>& disk : world.disks) {
      on_disk.insert(disk.begin(), disk.end());
      files += std::ssize(disk);
    }
    EXPECT_EQ(world.reported[Tier::kNvme], on_disk);
    EXPECT_EQ(world.planner.used_bytes(Tier::kNvme), files * kBytes);
    EXPECT_EQ(world.planner.used_bytes(Tier::kHost),
              std::ssize(world.reported[Tier::kHost]) * kBytes);

    // No slot is left pinned.
    std::set<int> slots;
    for (const BlockKey& key : Chain("new", limits.slots)) {
      world.Store(key);
      world.Plan();
      ASSERT_EQ(world.reserved.size(), 1);
      slots.insert(world.reserved[0].first);
      world.Load(key);
      world.EndStore(0, true);
      for (world.Plan(); !world.jobs.empty(); world.Plan()) world.Finish(0);
    }
    EXPECT_EQ(std::ssize(slots), limits.slots);
  }
  EXPECT_GT(hits, 1000);
}

TEST(TierPlannerTest, BothTiersEvictTheOldestChainFromItsEnd) {
  World world(Limits(6, 1, 7));
  const std::vector<BlockKey> a = Chain("a", 5);
  world.Save(a);
  world.Save(Chain("b", 4));
  world.Lookup(a);
  world.Plan();
  EXPECT_EQ(world.last_prefix.tiers, (std::vector{Tier::kHost, Tier::kHost, Tier::kNvme}));
}

TEST(TierPlannerTest, ServesHitsBeforeTheListingEndsAndReadsAKeyOnce) {
  World world(Limits(4, 1, 10));
  const std::vector<BlockKey> keys = Chain("a", 3);
  world.disks[0] = {keys[0], keys[1]};
  world.Lookup(keys);
  world.Plan();
  ASSERT_EQ(world.jobs.at(1).kind, Kind::kProbe);
  world.Finish(1);
  for (int i = 0; i < 3; ++i) world.Load(keys[0]);
  world.Plan();
  EXPECT_EQ(world.last_prefix.tiers.size(), 2);
  ASSERT_EQ(world.Running(Kind::kRead), 1);
  world.Finish(1);
  world.Plan();
  EXPECT_EQ(world.hits, 3);
  EXPECT_EQ(world.Running(Kind::kList), 1);
}

TEST(TierPlannerTest, ReadsGoBeforeWritesAndAreMeasuredTogether) {
  World world(Limits(64, 1, 100));
  const std::vector<BlockKey> keys = Chain("a", 20);
  world.disks[0] = {keys.begin(), keys.end()};
  world.Settle();
  world.Store(Chain("b", 1)[0]);
  world.Plan();
  world.EndStore(0, true);
  for (const BlockKey& key : keys) world.Load(key);
  world.Plan();
  EXPECT_EQ(world.Running(Kind::kRead), 8);
  EXPECT_EQ(world.Running(Kind::kWrite), 0);
  EXPECT_EQ(world.planner.links(world.now)[Tier::kNvme].queued_bytes, 20 * kBytes);

  world.now += absl::Seconds(1);
  while (!world.jobs.empty()) world.Finish(0);
  EXPECT_DOUBLE_EQ(world.planner.links(world.now)[Tier::kNvme].bytes_per_s, 8 * kBytes);
  EXPECT_EQ(world.planner.links(world.now + absl::Hours(1))[Tier::kNvme].bytes_per_s,
            Link().bytes_per_s);
  world.Settle();
  EXPECT_EQ(world.disks[0].size(), 21);
}

TEST(TierPlannerTest, HungWritesLeaveTheHostTierWorkingAndTheDiskRecovers) {
  World world(Limits(4, 1, 100));
  world.Settle();
  for (const BlockKey& key : Chain("a", 2)) world.Store(key);
  world.Plan();
  while (!world.reserved.empty()) world.EndStore(0, true);
  world.Plan();
  ASSERT_EQ(world.Running(Kind::kWrite), 2);

  world.now = world.wake_at;
  for (const BlockKey& key : Chain("b", 10)) {
    world.Store(key);
    world.Plan();
    ASSERT_EQ(world.reserved.size(), 1);
    world.EndStore(0, true);
  }
  EXPECT_TRUE(world.planner.settled());

  world.Settle();
  world.Save(Chain("c", 3));
  EXPECT_EQ(world.disks[0].size(), 5);
}

TEST(TierPlannerTest, ADiskThatRefusedAWriteIsTriedAgainLater) {
  World world(Limits(4, 1, 100));
  world.Settle();
  world.Store(Chain("a", 1)[0]);
  world.Plan();
  world.EndStore(0, true);
  world.Plan();
  world.Finish(0, CacheFault::kReadOnly);
  world.Save(Chain("a", 2));
  EXPECT_EQ(world.disks[0].size(), 0);
  world.now += world.limits.retry_after;
  world.Save(Chain("a", 2));
  EXPECT_EQ(world.disks[0].size(), 2);
}

TEST(TierPlannerTest, StoresThatWaitForASlowDiskLeaveLoadsHalfOfTheSlots) {
  CacheLimits limits = Limits(16, 1, 1000);
  limits.host_tier = false;
  World world(limits);
  const std::vector<BlockKey> keys = Chain("a", 400);
  world.disks[0] = {keys.begin(), keys.end()};
  world.Settle();
  for (const BlockKey& key : Chain("b", 400)) world.Store(key);
  for (world.Plan(); !world.reserved.empty(); world.Plan()) world.EndStore(0, true);
  ASSERT_EQ(world.Running(Kind::kWrite), 2);

  // The two writes never end meanwhile.
  for (const BlockKey& key : keys) world.Load(key);
  for (world.Plan(); world.Running(Kind::kRead) > 0; world.Plan()) {
    EXPECT_EQ(world.Running(Kind::kRead), std::min(6, 400 - world.hits));
    world.Finish(std::ranges::find(world.jobs, Kind::kRead, &DiskJob::kind) - world.jobs.begin());
    world.Plan();
    world.EndLoad(0);
  }
  EXPECT_EQ(world.hits, 400);
  world.Settle();
  EXPECT_EQ(world.disks[0].size(), 800);
}

TEST(TierPlannerTest, TheHostTierGoesOnWithoutADiskThatIsBehindAndWritesWhatIsLeftLater) {
  World world(Limits(16, 1, 1000));
  world.Settle();
  const auto fill = [&] {
    for (world.Plan(); !world.reserved.empty(); world.Plan()) world.EndStore(0, true);
  };
  for (const BlockKey& key : Chain("a", 40)) world.Store(key);
  fill();
  EXPECT_EQ(world.calls.size(), 32);

  EXPECT_EQ(world.wake_at, world.now + world.limits.max_write_wait);
  world.now = world.wake_at;
  fill();
  EXPECT_TRUE(world.calls.empty());
  world.Settle();
  EXPECT_EQ(world.disks[0].size(), 16);
  EXPECT_EQ(world.disks[0], world.reported[Tier::kHost]);
}

TEST(TierPlannerTest, ADiskAtAThirdOfThePaceGetsLongRunsOfBlocks) {
  for (const bool host_tier : {false, true}) {
    CacheLimits limits = Limits(host_tier ? 400 : 16, 1, 10000);
    limits.host_tier = host_tier;
    World world(limits);
    world.Settle();
    const std::vector<BlockKey> keys = Chain("a", 3000);
    for (size_t i = 0; i < keys.size(); ++i) {
      world.now += absl::Milliseconds(20);
      world.Store(keys[i]);
      if (i % 3 == 0 && !world.jobs.empty()) world.Finish(0);
      for (world.Plan(); !world.reserved.empty(); world.Plan()) world.EndStore(0, true);
    }
    int gaps = 0;
    for (size_t i = 1; i < keys.size(); ++i) {
      gaps += world.disks[0].contains(keys[i - 1]) && !world.disks[0].contains(keys[i]);
    }
    EXPECT_GT(world.disks[0].size(), 900);
    EXPECT_LT(gaps, 20) << host_tier;
  }
}

TEST(TierPlannerTest, ALongListingHoldsUpNeitherStoresNorLoads) {
  for (const bool host_tier : {false, true}) {
    CacheLimits limits = Limits(4, 1, 100);
    limits.host_tier = host_tier;
    World world(limits);
    const auto fill = [&] {
      for (world.Plan(); !world.reserved.empty(); world.Plan()) world.EndStore(0, true);
    };
    const BlockKey old = Chain("a", 1)[0];
    world.disks[0] = {old};
    for (const BlockKey& key : Chain("b", 5)) world.Store(key);
    fill();
    ASSERT_EQ(world.calls.size(), 3);
    ASSERT_EQ(world.wake_at, world.now + world.limits.max_listing_wait);
    world.now = world.wake_at;
    world.Load(old);
    for (fill(); world.jobs.size() > 1; fill()) world.Finish(1);
    EXPECT_EQ(world.hits, 1);
    EXPECT_TRUE(world.calls.empty());
  }
}

TEST(TierPlannerTest, BlocksLeaveBothTiersAtTheirMaximumAgeWithNothingElseHappening) {
  CacheLimits limits = Limits(8, 2, 100);
  limits.max_age = absl::Hours(1);
  limits.eviction = EvictionMode::kAdaptive;
  World world(limits);
  const std::vector<BlockKey> used_again = Chain("a", 3);
  world.Save(used_again);
  world.Save(Chain("b", 3));
  const absl::Time saved = world.now;
  world.now += absl::Minutes(30);
  world.Lookup(used_again);

  const auto idle_until = [&](absl::Time end) {
    for (world.Settle(); world.wake_at <= end; world.Settle()) world.now = world.wake_at;
    EXPECT_EQ(world.reported[Tier::kHost], world.reported[Tier::kNvme]);
    return world.disks[0].size() + world.disks[1].size();
  };
  EXPECT_EQ(idle_until(saved + absl::Minutes(59)), 6);
  EXPECT_EQ(idle_until(saved + absl::Minutes(60)), 3);
  EXPECT_EQ(world.reported[Tier::kHost], std::set(used_again.begin(), used_again.end()));
  EXPECT_EQ(idle_until(saved + absl::Minutes(90)), 0);
  EXPECT_EQ(world.wake_at, absl::InfiniteFuture());
}

TEST(TierPlannerTest, FilesThatExpireWhileADiskIsReadOnlyGoLater) {
  CacheLimits limits = Limits(8, 1, 100);
  limits.max_age = absl::Hours(1);
  World world(limits);
  world.Save(Chain("a", 3));
  world.now += absl::Minutes(61);
  world.Plan();
  ASSERT_EQ(world.Running(Kind::kRemove), 1);
  world.planner.Finished(World::Take(world.jobs, 0).id, CacheFault::kReadOnly, world.now);
  world.Save(Chain("a", 1));
  EXPECT_EQ(world.disks[0].size(), 3);
  world.now += absl::Minutes(10);
  world.Settle();
  EXPECT_EQ(world.disks[0], std::set{Chain("a", 1)[0]});
}

TEST(TierPlannerTest, AFullDiskTakesOnlyWhatIsLikelyToComeBackUntilAStop) {
  CacheLimits limits = Limits(16, 1, 60);
  limits.eviction = EvictionMode::kAdaptive;
  World world(limits);
  world.Settle();
  const auto serve = [&](const std::string& tenant, int name, int blocks) {
    world.now += absl::Seconds(1);
    const std::vector<BlockKey> keys = Chain(tenant + std::to_string(name), blocks);
    world.calls[world.planner.Lookup(keys, world.now, {}, tenant)] = {{}, world.now};
    world.Settle();
    for (int i = 0; i < blocks; ++i) world.Store(keys[i], i < world.last_prefix.disk_blocks);
    world.Settle();
    world.planner.Touch({keys, blocks, tenant}, world.now);
    world.Settle();
    return world.disks[0].contains(keys.back());
  };
  EXPECT_TRUE(serve("batch", -1, 2)) << "while there is room, all is written";
  int written = 0;
  for (int round = 0; round < 200; ++round) {
    const bool chat_is_written = serve("chat", round % 25, 2);
    written += serve("batch", round, 2) && round >= 150 ? 1 : 0;
    EXPECT_TRUE(chat_is_written);
  }
  EXPECT_LT(written, 10);

  while (serve("batch", 1000 + written, 2)) ASSERT_LT(++written, 100);
  EXPECT_EQ(
      world.reported[Tier::kHost].count(Chain("batch" + std::to_string(1000 + written), 2)[1]), 1);
  world.SaveAll();
  world.Settle();
  EXPECT_EQ(world.OnDisk(Chain("batch" + std::to_string(1000 + written), 2)), 2);
}

// On a busy machine the cache may hear of the stop before it has dealt with the last request.
TEST(TierPlannerTest, AStopSavesDeclinedBlocksHoweverLateTheirRequestEnds) {
  for (const bool host_tier : {false, true}) {
    CacheLimits limits = Limits(host_tier ? 2 : 16, 1, 24);
    limits.host_tier = host_tier;
    limits.eviction = EvictionMode::kAdaptive;
    World world(limits);
    for (int i = 0; i < 150; ++i) world.Save(Chain(std::to_string(i), 3));
    const std::vector chains = {Chain("earlier", 3), Chain("last", 3)};
    world.Compute(chains[0], /*to_disk=*/false);
    world.Settle();
    world.EndRequest(chains[0]);

    world.Compute(chains[1], /*to_disk=*/false);
    world.SaveAll();
    world.Plan();
    world.EndRequest(chains[1]);
    world.Settle();
    world.SaveAll();
    world.Settle();
    for (const auto& chain : chains) EXPECT_EQ(world.OnDisk(chain), 3) << host_tier;
  }
}

TEST(TierPlannerTest, AStopGivesASlowDiskTheMostRecentChainsWhole) {
  for (const bool host_tier : {false, true}) {
    CacheLimits limits = Limits(8, 1, 50);
    limits.host_tier = host_tier;
    World world(limits);
    for (const char* name : {"old", "middle", "new"}) {
      world.Compute(Chain(name, 20), /*to_disk=*/false);
      world.Settle();
      world.EndRequest(Chain(name, 20));
    }
    world.SaveAll();
    for (world.Plan(); !(world.saver.idle() && world.planner.settled()); world.Plan()) {
      if (!world.reserved.empty()) {
        world.EndStore(0, true);
        continue;
      }
      world.now += absl::Milliseconds(600);
      for (size_t jobs = world.jobs.size(); jobs > 0; --jobs) world.Finish(0);
    }
    EXPECT_GT(world.now - kStart, 2 * limits.deadline);
    EXPECT_EQ(world.OnDisk(Chain("new", 20)), 20);
    EXPECT_EQ(world.OnDisk(Chain("middle", 20)), 20);
    EXPECT_EQ(world.OnDisk(Chain("old", 10)), 10);
  }
}

TEST(TierPlannerTest, AStopMakesNoBlockYounger) {
  CacheLimits limits = Limits(8, 1, 50);
  limits.host_tier = false;
  limits.max_age = absl::Hours(1);
  World world(limits);
  for (const char* name : {"expired", "aging"}) {
    world.Compute(Chain(name, 3), /*to_disk=*/false);
    world.Settle();
    world.EndRequest(Chain(name, 3));
    world.now += absl::Minutes(40);
  }
  world.SaveAll();
  world.Settle();
  EXPECT_EQ(world.OnDisk(Chain("expired", 3)), 0);
  EXPECT_EQ(world.OnDisk(Chain("aging", 3)), 3);
  world.now += absl::Minutes(21);
  world.Settle();
  EXPECT_TRUE(world.disks[0].empty());
}

TEST(DeviceLedgerTest, RunningRequestsAreSavedFirstAndEachChainFromItsStart) {
  DeviceIndex devices;
  absl::Time now = kStart;
  const std::vector ended = Chain("ended", 2);
  const std::vector running = Chain("running", 2);
  for (const BlockKey& key : {running[0], ended[0], ended[1], running[1]}) {
    devices.Apply({{{key, Tier::kDevice, true}}}, now += absl::Seconds(1));
  }
  devices.Touch(ended, now + absl::Seconds(1));
  const BlockKey on_disk = Chain("on disk", 1)[0];
  std::vector<BlockKey> order;
  for (const StoredFile& file : devices.InSavingOrder(
           {{on_disk, 0, kBytes, kStart}, {running[1], 0, kBytes, now}}, absl::InfinitePast())) {
    order.push_back(file.key);
  }
  EXPECT_EQ(order, (std::vector{running[0], running[1], ended[0], ended[1], on_disk}));
}

TEST(LruPolicyTest, AlwaysGivesTheOldestBlockWithoutPins) {
  std::mt19937 random(1);
  const auto any_time = [&](int step) { return absl::FromUnixSeconds(step - random() % 500); };
  BlockTable table(NewLruPolicy());
  std::vector<int> blocks;
  std::vector<int> pins;
  int step = 500;
  for (const BlockKey& key : Chain("a", 4000)) {
    pins.push_back(blocks.emplace_back(table.Add(key, any_time(++step))));
    table.Use(blocks[random() % blocks.size()], any_time(step));
    table.Pin(pins.emplace_back(blocks[random() % blocks.size()]));
    while (pins.size() > random() % 40) table.Unpin(World::Take(pins, random() % pins.size()));

    absl::Time oldest = absl::InfiniteFuture();
    for (const int block : blocks) {
      if (!table.pinned(block)) oldest = std::min(oldest, table.used(block));
    }
    ASSERT_EQ(table.OldestUse(), oldest);
    if (blocks.size() < 300) continue;
    const int victim = table.Victim().value_or(-1);
    ASSERT_FALSE(table.pinned(victim));
    table.Remove(victim);
    std::erase(blocks, victim);
  }
}

}  // namespace
}  // namespace rekindle
