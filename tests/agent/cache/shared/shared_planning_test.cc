// Tests the decisions about the shared volume and peers, on a virtual clock.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <map>
#include <random>
#include <set>

#include "agent/cache/shared/free_space_limit.h"
#include "agent/cache/shared/shared_quota.h"
#include "agent/cache/shared/shared_writer.h"
#include "agent/cache/tiers/tier_planner.h"
#include "tests/agent/cache/test_blocks.h"

namespace rekindle {
namespace {

constexpr int64_t kBytes = 1024;
constexpr absl::Time kStart = absl::FromUnixSeconds(1000);
constexpr absl::Duration kLeaseTime = absl::Seconds(10);

template <typename T>
T Take(std::vector<T>& values, size_t index) {
  T value = std::move(values[index]);
  values.erase(values.begin() + static_cast<ptrdiff_t>(index));
  return value;
}

// Runs a TierPlanner and a SharedWriter against a trivial model of memory, a device, the volume and
// peers.
struct Node {
  Node(int slots, bool host_tier, EvictionMode eviction = EvictionMode::kLru,
       absl::Duration max_age = absl::InfiniteDuration())
      : limits({.slots = slots,
                .host_tier = host_tier,
                .block_bytes = kBytes,
                .file_bytes = kBytes,
                .max_age = max_age,
                .eviction = eviction,
                .shared_quota_bytes = int64_t{1} << 40,
                .peers = true}),
        memory(slots) {}

  void Plan() {
    for (bool again = true; std::exchange(again, false);) {
      const SharedPlan writes = writer.Plan(now);
      shared_jobs.insert(shared_jobs.end(), writes.jobs.begin(), writes.jobs.end());
      const CachePlan plan = tiers.Plan(now);
      EXPECT_GT(std::min(plan.wake_at, writes.wake_at), now);
      remote_jobs.insert(remote_jobs.end(), plan.remote_jobs.begin(), plan.remote_jobs.end());
      for (const LookupAnswer& answer : plan.lookups) {
        Answered(answer.call);
        last_prefix = answer.prefix.tiers;
      }
      for (const SlotAnswer& answer : plan.loads) {
        again = true;
        if (writer.TakeLoad(answer)) continue;
        const BlockKey key = Answered(answer.call);
        if (!answer.slot) continue;
        EXPECT_EQ(memory[*answer.slot], key);
        ++hits[answer.source];
        tiers.EndLoad(*answer.slot);
      }
      for (const SlotAnswer& answer : plan.stores) {
        again = true;
        const BlockKey key = Answered(answer.call);
        if (answer.slot) memory[*answer.slot] = key;
        if (answer.slot) tiers.EndStore(*answer.slot, true, now);
      }
      for (const BlockKey& key : plan.recalls) {
        again = true;
        if (device.contains(key)) Store(key);
        tiers.RecallFinished(key);
      }
    }
    for (const auto& [id, call] : calls) EXPECT_LT(now, call.second + limits.deadline);
  }

  BlockKey Answered(CallId call) { return calls.extract(call).mapped().first; }
  void Store(const BlockKey& key) { calls[tiers.Store(key, now)] = {key, now}; }
  void Load(const BlockKey& key, const SourceHint& where) {
    calls[tiers.Load(key, now, where)] = {key, now};
  }
  void Lookup(const std::vector<BlockKey>& keys, const PeerPrefix& peer) {
    calls[tiers.Lookup(keys, now, peer)] = {{}, now};
  }

  void FinishRemote(size_t index, std::optional<CacheFault> fault = std::nullopt) {
    const RemoteJob job = Take(remote_jobs, index);
    RemoteResult result = {fault};
    if (job.kind == RemoteJob::Kind::kProbe) {
      while (result.held < std::ssize(job.keys) && volume.contains(job.keys[result.held])) {
        ++result.held;
      }
    } else {
      if (job.peer.empty() && !volume.contains(job.keys[0])) result.fault = CacheFault::kMissing;
      memory[job.slot] = result.fault ? BlockKey() : job.keys[0];
    }
    tiers.RemoteFinished(job.id, result, now);
  }

  void FinishShared(size_t index, std::optional<CacheFault> fault = std::nullopt) {
    const SharedJob job = Take(shared_jobs, index);
    SharedResult result = {.fault = fault,
                           .gc = {.cleared_bytes = job.writer.written_bytes, .turnover = turnover}};
    for (const StoredFile& file : job.files) {
      file_times[file.key] = file.used;
      if (job.kind == SharedJob::Kind::kWrite) {
        EXPECT_EQ(memory[job.slot], file.key) << "a slot changed under a write";
        result.written = !fault && volume.insert(file.key).second;
      } else if (!volume.contains(file.key)) {
        result.lacking.push_back(file);
      }
    }
    writer.Finished(job.id, result, now);
  }

  void Settle() {
    for (Plan(); !remote_jobs.empty() || !shared_jobs.empty(); Plan()) {
      remote_jobs.empty() ? FinishShared(0) : FinishRemote(0);
    }
  }

  const CacheLimits limits;
  absl::Time now = kStart;
  TierPlanner tiers{limits};
  SharedWriter writer{limits, kLeaseTime, tiers};
  std::vector<BlockKey> memory;
  std::set<BlockKey> device;
  std::set<BlockKey> volume;
  std::map<BlockKey, absl::Time> file_times;
  absl::Duration turnover;
  std::vector<RemoteJob> remote_jobs;
  std::vector<SharedJob> shared_jobs;
  std::map<CallId, std::pair<BlockKey, absl::Time>> calls;
  std::vector<Tier> last_prefix;
  PerTier<int> hits;
};

TEST(SharedPlanningTest, RandomEventsAndFaultsGiveNoWrongBlockAndLoseNoSlot) {
  std::vector<std::vector<BlockKey>> chains;
  for (int i = 0; i < 8; ++i) chains.push_back(Chain(std::to_string(i), 6));
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto pick = [&](size_t count) { return random() % count; };
    const auto fault = [&] {
      return pick(40) == 0 ? std::optional(kCacheFaults[pick(kCacheFaults.size())]) : std::nullopt;
    };
    Node node(4 + 4 * (seed % 5), seed % 2 == 0);
    for (int i = 0; i < 6; ++i) node.device.insert(chains[i].begin(), chains[i].end());
    node.volume.insert(chains[7].begin(), chains[7].end());
    for (int step = 0; step < 1500; ++step) {
      const std::vector<BlockKey>& chain = chains[pick(chains.size())];
      const BlockKey& key = chain[pick(chain.size())];
      const std::string peer = std::array{"", "one", "two"}[pick(3)];
      const size_t event = pick(12);
      if (event == 0) node.Store(key);
      if (event == 1) node.Lookup(chain, {peer, 3});
      if (event == 2) node.writer.Add(chain, {}, node.now);
      if (event == 3 || event == 4) node.Load(key, {kTiers[pick(kTiers.size())], peer});
      if (event == 5) node.now += absl::Milliseconds(pick(30) == 0 ? 6000 : 20);
      if (event == 6) node.volume.erase(chains[pick(7)].back());
      if (event > 6 && !node.remote_jobs.empty()) {
        node.FinishRemote(pick(node.remote_jobs.size()), fault());
      }
      if (event > 8 && !node.shared_jobs.empty()) {
        node.FinishShared(pick(node.shared_jobs.size()), fault());
      }
      node.Plan();
    }
    node.Settle();
    EXPECT_TRUE(node.calls.empty());
    EXPECT_GT(node.hits[Tier::kPeer], 0);

    node.now += absl::Minutes(1);
    node.Settle();
    const std::vector<BlockKey> fresh = Chain("fresh", node.limits.slots);
    for (const BlockKey& key : fresh) node.tiers.Load(key, node.now, {Tier::kPeer, "one"});
    int held_at_once = 0;
    for (int round = 0; round <= node.limits.slots; ++round) {
      const CachePlan plan = node.tiers.Plan(node.now);
      for (const RemoteJob& job : plan.remote_jobs) node.tiers.RemoteFinished(job.id, {}, node.now);
      for (const SlotAnswer& answer : plan.loads) held_at_once += answer.slot ? 1 : 0;
    }
    EXPECT_EQ(held_at_once, node.limits.slots);
  }
}

TEST(SharedPlanningTest, TheSourceThatMeasuresSoonerIsChosen) {
  for (const Tier slow : {Tier::kShared, Tier::kPeer}) {
    Node node(64, true);
    const std::vector<BlockKey> keys = Chain("a", 4);
    node.volume.insert(keys.begin(), keys.end());
    node.Load(keys[0], {slow, "peer"});
    node.Plan();
    node.now += absl::Seconds(1);
    node.Settle();
    node.Lookup(keys, {"peer", 3});
    node.Settle();
    const Tier quick = slow == Tier::kPeer ? Tier::kShared : Tier::kPeer;
    EXPECT_EQ(node.last_prefix, (std::vector{Tier::kHost, quick, quick, Tier::kShared}));
  }
}

TEST(SharedPlanningTest, OnlyTheFirstLookupWaitsForASlowVolume) {
  Node node(64, true);
  node.Lookup(Chain("a", 4), {});
  node.Plan();
  node.now += absl::Milliseconds(500);
  node.Plan();
  EXPECT_TRUE(node.calls.empty());
  node.FinishRemote(0);
  node.Lookup(Chain("a", 4), {});
  node.Plan();
  EXPECT_TRUE(node.calls.empty());
  EXPECT_FALSE(node.tiers.links(node.now)[Tier::kShared].usable);
  node.Settle();
  node.now += node.limits.deadline;
  node.Settle();
  EXPECT_TRUE(node.tiers.links(node.now)[Tier::kShared].usable);
}

TEST(SharedPlanningTest, AVolumeThatCannotKeepUpGetsWholeChains) {
  Node node(64, false);
  std::vector<std::vector<BlockKey>> chains(70, std::vector<BlockKey>(1000));
  uint64_t number = 0;
  for (std::vector<BlockKey>& chain : chains) {
    for (BlockKey& key : chain) key = std::bit_cast<BlockKey>(std::array{++number, uint64_t{0}});
    node.volume.insert(chain.begin(), chain.end() - 20);
    node.device.insert(chain.end() - 20, chain.end());
    node.writer.Add(chain, {}, node.now);
  }
  node.Settle();
  std::map<int64_t, int> by_length;
  for (const std::vector<BlockKey>& chain : chains) {
    ++by_length[std::count_if(chain.end() - 20, chain.end(),
                              [&](const BlockKey& key) { return node.volume.contains(key); })];
  }
  EXPECT_EQ(by_length, (std::map<int64_t, int>{{0, 5}, {20, 65}}));
}

// Ends a request, and returns by how many seconds each of its files is backdated.
std::vector<int64_t> Backdated(Node& node, const std::vector<BlockKey>& keys, const char* tenant) {
  node.now += absl::Seconds(1);
  node.Settle();
  const PrefixUse visit = {keys, static_cast<int>(keys.size()), tenant};
  const ReuseForecast forecast = node.tiers.Touch(visit, node.now).forecast;
  node.writer.Add(keys, node.writer.Backdate(visit, forecast, node.now), node.now);
  node.Settle();
  std::vector<int64_t> seconds;
  seconds.reserve(keys.size());
  for (const BlockKey& key : keys) {
    seconds.push_back(absl::ToInt64Seconds(node.now - node.file_times.at(key)));
  }
  return seconds;
}

TEST(SharedPlanningTest, OnlyChainsThatSeldomReturnAreBackdatedAndOnlyOnAFullVolume) {
  using Seconds = std::vector<int64_t>;
  for (const EvictionMode eviction : {EvictionMode::kAdaptive, EvictionMode::kLru}) {
    Node node(16, true, eviction);
    node.turnover = absl::Seconds(80);
    EXPECT_EQ(Backdated(node, Chain("unknown", 2), "leaves"), Seconds(2, 0));

    // While the volume has room, nothing is backdated, and the agent earns the credit to do so.
    node.turnover = absl::ZeroDuration();
    const auto with_common_start = [](const std::string& name) {
      return std::vector{Chain("common", 1)[0], Chain(name, 1)[0]};
    };
    for (int i = 0; i < 300; ++i) {
      Backdated(node, with_common_start(fmt::format("once {}", i)), "leaves");
      Backdated(node, Chain(std::to_string(i), 2), "returns");
      Backdated(node, Chain(std::to_string(i - 30), 4), "returns");
    }
    node.turnover = absl::Seconds(80);
    EXPECT_EQ(Backdated(node, Chain("a", 2), "returns"), Seconds(2, 0));
    EXPECT_EQ(Backdated(node, with_common_start("b"), "leaves"),
              (Seconds{0, eviction == EvictionMode::kLru ? 0 : 70}));
    EXPECT_EQ(Backdated(node, Chain("over the credit", 12), "leaves"), Seconds(12, 0));
    node.turnover = absl::ZeroDuration();
    EXPECT_EQ(Backdated(node, with_common_start("c"), "leaves"), Seconds(2, 0));
  }
}

// The turnover comes from the lease's holder, which may belong to a pool that has no maximum age.
TEST(SharedPlanningTest, NoChainIsBackdatedPastTheWritersMaximumAge) {
  Node node(16, true, EvictionMode::kAdaptive, absl::Seconds(160));
  for (int i = 0; i < 300; ++i) {
    Backdated(node, Chain(fmt::format("once {}", i), 1), "leaves");
    Backdated(node, Chain(std::to_string(i), 2), "returns");
    Backdated(node, Chain(std::to_string(i - 30), 4), "returns");
  }
  node.turnover = absl::Hours(8);
  EXPECT_EQ(Backdated(node, Chain("a", 1), "leaves"), std::vector<int64_t>{140});
}

TEST(SharedPlanningTest, SavingOutlastsALateWriteButNotAHungOne) {
  for (const int seconds : {6, 15}) {
    Node node(16, true);
    for (const BlockKey& key : Chain("a", 10)) node.Store(key);
    node.Settle();
    node.writer.SaveAll(node.tiers.Contents());
    node.writer.LeaveWhenSaved();
    node.Plan();
    node.FinishShared(0);
    node.Plan();
    ASSERT_EQ(node.shared_jobs.at(0).kind, SharedJob::Kind::kWrite);
    node.now += absl::Seconds(seconds);
    node.Plan();
    EXPECT_EQ(node.writer.left(), seconds == 15);
    node.Settle();
    EXPECT_TRUE(node.writer.left());
    EXPECT_EQ(node.writer.saved().written, seconds == 15 ? 2 : 10);
  }
}

TEST(SharedPlanningTest, AWriteThatFindsTheVolumeFullWaitsForRoomButNotForEver) {
  for (const int refusals : {2, 100}) {
    Node node(8, true);
    const std::vector<BlockKey> keys = Chain("a", 4);
    node.device.insert(keys.begin(), keys.end());
    node.writer.Add(keys, {}, node.now);
    int refused = 0;
    bool asked_for_room = false;
    for (int second = 0; second < 20; ++second, node.now += absl::Seconds(1)) {
      for (node.Plan(); !node.shared_jobs.empty(); node.Plan()) {
        asked_for_room |= node.shared_jobs[0].writer.out_of_room;
        const bool full = node.shared_jobs[0].kind == SharedJob::Kind::kWrite && refused < refusals;
        refused += full ? 1 : 0;
        node.FinishShared(0, full ? std::optional(CacheFault::kFull) : std::nullopt);
      }
    }
    EXPECT_TRUE(asked_for_room);
    EXPECT_EQ(node.volume.size(), refusals == 2 ? 4 : 0);
    EXPECT_LT(refused, 10);
  }
}

TEST(SharedPlanningTest, APrefetchFromTheVolumeKeepsNoBlockPastItsAge) {
  Node node(8, true, EvictionMode::kLru, absl::Hours(1));
  const BlockKey key = Chain("a", 1)[0];
  node.volume.insert(key);
  node.calls[node.tiers.Prefetch(key, node.now, node.now - absl::Minutes(50))] = {key, node.now};
  node.Settle();
  EXPECT_EQ(node.tiers.NearestTier(key), Tier::kHost);
  node.now += absl::Minutes(10);
  node.Settle();
  EXPECT_EQ(node.tiers.NearestTier(key), std::nullopt);
}

TEST(SharedQuotaTest, AnAgentThatStopsOrHasJustStartedTakesASilentLeaseSooner) {
  LeaseObserver started("me", kLeaseTime);
  EXPECT_FALSE(started.MayHold({"other", 1, {}}, kStart));
  EXPECT_FALSE(started.MayHold({"other", 1, {}}, kStart + absl::Seconds(2)));
  EXPECT_TRUE(started.MayHold({"other", 1, {}}, kStart + absl::Seconds(4)));

  LeaseObserver running("me", kLeaseTime);
  running.MayHold({"other", 1, {}}, kStart);
  running.MayHold({"other", 2, {}}, kStart);
  EXPECT_FALSE(running.MayHold({"other", 2, {}}, kStart + absl::Seconds(4)));
  EXPECT_TRUE(running.MayHold({"other", 2, {}}, kStart + absl::Seconds(4), /*stopping=*/true));
}

TEST(SharedQuotaTest, AFileThatExpiredIsNotRemovedAgainForRoom) {
  GcPlanner planner({}, kLeaseTime);
  planner.BeginWalk(kStart);
  const std::vector<BlockKey> keys = Chain("a", 3);
  planner.SawBlock({keys[0], 0, kBytes, kStart - absl::Hours(3)}, kStart + absl::Hours(1));
  planner.SawBlock({keys[1], 0, kBytes, kStart - absl::Hours(2)});
  planner.SawBlock({keys[2], 0, kBytes, kStart - absl::Hours(1)}, kStart + absl::Hours(2));
  while (planner.shard()) planner.EndShard(kStart);
  EXPECT_FALSE(planner.TakeExpired(kStart));
  planner.Removed(planner.TakeExpired(kStart + absl::Hours(1)).value());
  EXPECT_FALSE(planner.TakeExpired(kStart + absl::Hours(1)));
  EXPECT_EQ(planner.TakeVictim(kBytes).value().key, keys[1]);
}

TEST(SharedQuotaTest, ALeaseRunsOutOnlyWhenItHasBeenSeenUnchangedForItsTime) {
  LeaseObserver watch("me", kLeaseTime);
  EXPECT_TRUE(watch.MayHold({}, kStart));
  EXPECT_TRUE(watch.MayHold({"me", 1, {}}, kStart));
  EXPECT_FALSE(watch.MayHold({"other", 1, {}}, kStart + absl::Hours(1)));
  EXPECT_FALSE(watch.MayHold({"other", 2, {}}, kStart + absl::Hours(2)));
  EXPECT_FALSE(watch.MayHold({"other", 2, {}}, kStart + absl::Hours(2) + kLeaseTime * 0.9));
  EXPECT_TRUE(watch.MayHold({"other", 2, {}}, kStart + absl::Hours(2) + kLeaseTime));
}

TEST(SharedQuotaTest, NotesAreReadAsWrittenAndDamagedOnesAreRefused) {
  const std::string text =
      "holder ab\nbeat 3\nused 900\nturnover-ms 70\ncleared 5 ab\ncleared 0 cd\n";
  EXPECT_EQ(GcLease::Decode(text)->Encode(), text);
  EXPECT_EQ(GcLease::Decode(GcLease().Encode())->holder, "");
  EXPECT_EQ(WriterTally::Decode("written 7\ncleared 5\n"), (WriterTally{7, 5}));
  for (const char* damaged :
       {"", "holder ab\nbeat 3\n", "holder ab\nbeat 3\nused -1\nturnover-ms 0\n",
        "written 99999999999999999999\ncleared 5\n"}) {
    EXPECT_FALSE(GcLease::Decode(damaged) || WriterTally::Decode(damaged)) << damaged;
  }
}

TEST(SharedQuotaTest, RecentFilesGoOnlyAfterAWalkThatSawWhatFollowsThem) {
  GcPlanner planner({}, kLeaseTime);
  planner.BeginWalk(kStart);
  absl::Time used = kStart;
  for (const BlockKey& key : Chain("a", 10)) {
    planner.SawBlock({key, 0, kBytes, used -= absl::Seconds(1)});
  }
  while (planner.shard()) planner.EndShard(kStart + absl::Minutes(1));
  planner.Count({{"writer", {9 * kBytes, 0}}}, kStart + absl::Minutes(1));
  while (const auto victim = planner.TakeVictim(10 * kBytes)) {
    planner.Removed(*victim);
  }
  EXPECT_EQ(planner.used_bytes(), 14 * kBytes);
  EXPECT_TRUE(planner.ClearTallies(10 * kBytes).cleared_bytes.empty());
  EXPECT_TRUE(planner.WantsWalk(10 * kBytes, kStart + absl::Minutes(1)));
}

// Walks take 32 rounds here, the holder dies now and then, and writers hear of the lease late.
TEST(SharedQuotaTest, SlowWalksAndChangingHoldersKeepTheQuotaAndTheNewestFiles) {
  constexpr int64_t kQuota = 1500 * kBytes;
  constexpr int kWriters = 6;
  const int64_t allowance = AllowanceBytes(kQuota, kBytes, 0);
  std::mt19937_64 random(1);
  std::map<BlockKey, absl::Time> files;
  std::map<std::string, WriterTally> tallies;
  VolumeUsage usage;
  std::optional<GcPlanner> planner;
  absl::Time now = kStart;
  absl::Time walk_began;
  int64_t written = 0;
  for (int round = 0; round < 1500; ++round, now += absl::Milliseconds(100)) {
    for (int i = 0; i < kWriters; ++i) {
      const std::string name = std::to_string(i);
      WriterTally& tally = tallies[name];
      if (random() % 3 == 0) {
        tally.cleared_bytes = std::max(tally.cleared_bytes, usage.cleared_bytes[name]);
      }
      if (tally.written_bytes + kBytes > tally.cleared_bytes + allowance) continue;
      files[std::bit_cast<BlockKey>(std::array{random(), random()})] = now;
      tally.written_bytes += kBytes;
      ++written;
    }
    ASSERT_LE(std::ssize(files) * kBytes, kQuota + kWriters * allowance) << round;

    if (round % 400 == 0) planner.emplace(usage, kLeaseTime, 600);
    planner->Count(tallies, now);
    if (planner->WantsWalk(kQuota, now)) planner->BeginWalk(walk_began = now);
    for (int i = 0; i < 8 && planner->shard(); ++i) {
      const auto shard = static_cast<uint8_t>(*planner->shard());
      for (auto file = files.lower_bound({{shard}});
           file != files.end() && file->first.bytes[0] == shard; ++file) {
        // A walk may miss any file that is newer than itself.
        if (file->second <= walk_began) planner->SawBlock({file->first, 0, kBytes, file->second});
      }
      planner->EndShard(now);
    }
    while (const auto victim = planner->TakeVictim(kQuota)) {
      EXPECT_EQ(files.erase(victim->key), 1);
      EXPECT_GT(now - victim->used, absl::Seconds(20));
      planner->Removed(*victim);
    }
    usage = planner->ClearTallies(kQuota);
  }
  EXPECT_GT(written, 8000);
  EXPECT_GT(std::ssize(files), 1300);
}

TEST(FreeSpaceLimit, ACacheIsNotEmptiedWhereRemovingFreesNothing) {
  FreeSpaceLimit room;
  absl::Time now = absl::UnixEpoch();
  EXPECT_EQ(room.BytesThatFit(1000, 500, 10, now), 1490);
  double used = 1000;
  for (int round = 0; round < 500; ++round)
    used = room.BytesThatFit(used, 0, 10, now += absl::Seconds(1));
  EXPECT_EQ(used, 980);
  // Once there has been room again, a new shortage lowers the limit at once.
  EXPECT_EQ(room.BytesThatFit(used, 10, 10, now), 980);
  EXPECT_EQ(room.BytesThatFit(500, 0, 10, now), 490);
}

}  // namespace
}  // namespace rekindle
