#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "agent/cache/cache_core.h"
#include "tests/agent/cache/test_blocks.h"

namespace rekindle {

inline constexpr int64_t kModelBlockBytes = 1000;
inline constexpr absl::Time kModelStart = absl::FromUnixSeconds(1000);

inline CacheLimits ModelLimits(int slots, int disks, int blocks_per_disk) {
  return {.slots = slots,
          .disks = disks,
          .disk_quota_bytes = blocks_per_disk * kModelBlockBytes,
          .block_bytes = kModelBlockBytes,
          .file_bytes = kModelBlockBytes};
}

// Drives a CacheCore on a virtual clock, beside a trivial model of what host memory and the disks
// really hold, and checks every plan against that model. A test decides when each job finishes and
// when each slot is given back, by its index in `jobs`, `loaded` or `reserved`.
struct ModelledNode {
  explicit ModelledNode(const CacheLimits& node_limits)
      : limits(node_limits),
        core(limits, {}, absl::Seconds(10)),
        memory(limits.slots),
        disks(limits.disks) {}

  void Lookup(const std::vector<BlockKey>& keys, const std::string& tenant = "") {
    calls[core.Lookup(keys, tenant, {}, now)] = {{}, now};
  }
  void Load(const BlockKey& key) { calls[core.Load(key, {}, now)] = {key, now}; }
  void Store(const BlockKey& key, bool to_disk = true) {
    calls[core.Store(key, to_disk, now)] = {key, now};
  }

  void EndLoad(size_t index) {
    const auto [slot, key] = Take(loaded, index);
    EXPECT_EQ(memory[slot], key) << "a slot changed while a load had it";
    core.EndLoad(slot);
  }

  void EndStore(size_t index, bool filled) {
    const auto [slot, key] = Take(reserved, index);
    if (filled) memory[slot] = key;
    core.EndStore(slot, filled, now);
  }

  void Finish(size_t index, std::optional<CacheFault> fault = std::nullopt) {
    const DiskJob job = Take(jobs, index);
    std::set<BlockKey>& disk = disks[job.disk];
    std::vector<StoredFile> found;
    if (job.kind != DiskJob::Kind::kRead && job.kind != DiskJob::Kind::kWrite) fault = std::nullopt;
    for (const StoredFile& file : job.files) {
      if (job.kind == DiskJob::Kind::kRemove) disk.erase(file.key);
      if (job.kind == DiskJob::Kind::kProbe && disk.contains(file.key))
        found.push_back({file.key, 0, kModelBlockBytes, kModelStart});
      if (job.kind == DiskJob::Kind::kRead) {
        EXPECT_TRUE(disk.contains(file.key)) << "a file was removed under a read";
        if (fault == CacheFault::kMissing) disk.erase(file.key);
        if (!fault) memory[job.slot] = file.key;
      }
      if (job.kind == DiskJob::Kind::kWrite && !fault) {
        EXPECT_EQ(memory[job.slot], file.key) << "a slot changed under a write";
        disk.insert(file.key);
        EXPECT_LE(std::ssize(disk) * kModelBlockBytes, limits.disk_quota_bytes);
      }
    }
    if (job.kind == DiskJob::Kind::kList) {
      for (const BlockKey& key : disk) found.push_back({key, 0, kModelBlockBytes, kModelStart});
    }
    if (!found.empty()) core.DiskFound(job.id, found, now);
    core.DiskFinished(job.id, fault, now);
  }

  void Plan() {
    const CorePlan plan = core.Plan(now, expected);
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
      if (job.kind == DiskJob::Kind::kRead) Overwrite(job.slot);
      jobs.push_back(job);
      EXPECT_LE(std::ranges::count(jobs, job.disk, &DiskJob::disk), limits.disk_jobs);
    }
    for (const auto& [id, call] : calls) EXPECT_LE(wake_at, call.second + limits.deadline);
    for (const BlockKey& key : plan.recalls) {
      Store(key);
      core.RecallFinished(key);
    }
    if (plan.plan_again || !plan.recalls.empty()) Plan();
  }

  // Acts as an engine that has computed these blocks and keeps them in device memory.
  void Compute(const std::vector<BlockKey>& keys, bool to_disk) {
    for (const BlockKey& key : keys) {
      Store(key, to_disk);
      core.OnDevice({{{key, Tier::kDevice, true}}}, now);
    }
  }

  void EndRequest(const std::vector<BlockKey>& keys) {
    now += absl::Milliseconds(1);
    core.Touch({keys, static_cast<int>(keys.size())}, now);
  }

  int64_t OnDisk(const std::vector<BlockKey>& keys) const {
    return std::ranges::count_if(keys, [&](const BlockKey& key) { return disks[0].contains(key); });
  }

  // Fills every slot that stores are given, until the remaining stores have to wait.
  void FillStores() {
    for (Plan(); !reserved.empty(); Plan()) EndStore(0, true);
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

  // Stores a chain as a request that ends does, and lets all its writes finish.
  void Save(const std::vector<BlockKey>& keys) {
    now += absl::Milliseconds(1);
    for (const BlockKey& key : keys) Store(key);
    core.Touch({keys}, now);
    Settle();
  }

  int64_t Running(DiskJob::Kind kind) const {
    return std::ranges::count(jobs, kind, &DiskJob::kind);
  }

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

  // Checks that nobody else is using a slot that is about to be filled.
  void Overwrite(int slot) {
    EXPECT_EQ(std::ranges::count(jobs, slot, &DiskJob::slot), 0) << "a disk still has the slot";
    for (const auto& store : reserved) EXPECT_NE(store.first, slot);
    memory.at(slot) = std::nullopt;
  }

  const CacheLimits limits;
  CacheCore core;
  ExpectedLoads expected{kModelBlockBytes};
  absl::Time now = kModelStart;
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

}  // namespace rekindle
