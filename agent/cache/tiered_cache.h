#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "agent/cache/cache_options.h"
#include "agent/cache/shared/shared_plan.h"
#include "core/base/metrics.h"
#include "core/tier.h"
#include "engine/backend.h"
#include "engine/block_store.h"

namespace rekindle {

// An agent's KV cache below device memory, shared by its engines: host memory, NVMe disks, the
// shared volume and peers. A CacheCore makes all the decisions. This class gives the core a thread,
// a clock, the host memory and real storage.
//
// Storage that is missing, corrupt, slow, full or read-only causes a miss, which a metric counts,
// so nothing here returns an error. Thread-safe.
class TieredCache final : public BlockStore {
 public:
  // Receives, in order, the blocks that the host and NVMe tiers gained and lost, starting with
  // those found on disk. It also receives the measured links below the host tier, and is called
  // with no blocks when only those change. It runs on the cache's thread, which it must not block.
  using Observer = absl::AnyInvocable<void(std::vector<BlockChange>, const PerTier<Link>&)>;
  // Asks the engines to Store() a block again, because the cache needs one that only device memory
  // may still hold. Each engine keeps the second argument until it has done so, or has found that
  // it lacks the block. It runs on the cache's thread too.
  using Recall = absl::AnyInvocable<void(const BlockKey&, std::shared_ptr<void>)>;

  // Returns how much memory to ask of Device::AllocateHost(). That is at most `host_bytes`, or a
  // small staging area if the host tier is off, or zero if every tier is off.
  static int64_t MemoryBytes(const CacheOptions& options);

  // `memory` holds MemoryBytes(options), and may be null if that is zero. `observer` and `recall`
  // may be empty. It returns at once: blocks on disk are served while the disks are being listed.
  TieredCache(const CacheOptions& options, std::unique_ptr<HostMemory> memory, Metrics& metrics,
              Observer observer, Recall recall = {});
  // Completes the calls in flight, so their executors must still exist. Blocks that have not been
  // written yet are lost, so call Flush() first. It does not wait for a hung disk.
  ~TieredCache() override;

  void Lookup(std::vector<BlockKey> keys, std::string tenant, std::optional<PeerPrefix> peer,
              Executor& reply_on, absl::AnyInvocable<void(StoredPrefix)> done) override;
  void Load(const BlockKey& key, SourceHint where, Executor& reply_on,
            absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) override;
  void Store(const BlockKey& key, bool to_disk, Executor& reply_on,
             absl::AnyInvocable<void(std::unique_ptr<ReservedBlock>)> done) override;
  void Touch(PrefixUse use) override;
  void Prefetch(PrefetchSource source, std::vector<BlockKey> keys) override;
  PerTier<Link> links() const override;
  void ExpectLoads(const PerTier<int>& change) override;

  // Works like Load(), but looks only in this node's host memory and on its disks.
  void LoadLocal(const BlockKey& key, Executor& reply_on,
                 absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done);
  // Reports what an engine's device memory gained and lost.
  void OnDevice(std::span<const BlockChange> changes);

  // Begins saving for a shutdown, and returns at once. Every block that the node holds, and each
  // that its engines compute from now on, is written to the disks and the shared volume if they
  // lack it.
  void BeginSaving();
  // Call this at most once, when the engines are idle. It saves as BeginSaving() does, and blocks
  // until the shared volume has everything or `timeout` has passed. Nothing is written to the
  // volume afterwards. It returns nothing if there is no volume. To wait for the disks, use
  // Flush().
  std::optional<SaveReport> FinishSaving(absl::Duration timeout);
  // Blocks until the disks are listed, no stored block waits to be written to them, and the
  // observer has been told. It does not wait for a disk that is known to hang. Returns false if
  // `timeout` passes first.
  bool Flush(absl::Duration timeout);

 private:
  class Driver;
  std::unique_ptr<Driver> driver_;
};

}  // namespace rekindle
