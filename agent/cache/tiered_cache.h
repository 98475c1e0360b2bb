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

// An agent's tiers below the device, shared by its engines. Thread-safe. Storage that is missing,
// corrupt, slow, full or read-only gives counted misses, so nothing here returns an error.
class TieredCache final : public BlockStore {
 public:
  // Called on the cache's thread, which it must not block, with what the host and NVMe tiers gained
  // and lost, in order, starting with the blocks found on disk. Of the links those below
  // the host tier are measured here; a call with no changes brings news of them.
  using Observer = absl::AnyInvocable<void(std::vector<BlockChange>, const PerTier<Link>&)>;
  // Called there too, to have the engines Store() a block again. They keep the second argument
  // until they have done so, or found that they lack the block.
  using Recall = absl::AnyInvocable<void(const BlockKey&, std::shared_ptr<void>)>;

  // How much to ask of Device::AllocateHost(): at most `host_bytes`, or a small staging area if
  // the host tier is off. Zero if all tiers are.
  static int64_t MemoryBytes(const CacheOptions& options);

  // `memory` has MemoryBytes(options), and may be null if that is zero. `observer` and `recall`
  // may be empty.
  // Returns at once: blocks on disk are served while they are still being listed.
  TieredCache(const CacheOptions& options, std::unique_ptr<HostMemory> memory, Metrics& metrics,
              Observer observer, Recall recall = {});
  // Completes the calls in flight, so their executors must still exist. Unwritten blocks are lost:
  // see Flush(). Does not wait for a hung disk.
  ~TieredCache() override;

  void Lookup(std::vector<BlockKey> keys, std::string tenant, std::optional<PeerPrefix> peer,
              Executor& reply_on, absl::AnyInvocable<void(StoredPrefix)> done) override;
  void Load(const BlockKey& key, SourceHint where, Executor& reply_on,
            absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) override;
  void Store(const BlockKey& key, bool to_disk, Executor& reply_on,
             absl::AnyInvocable<void(std::unique_ptr<ReservedBlock>)> done) override;
  void Touch(PrefixUse visit) override;
  void Prefetch(PrefetchSource source, std::vector<BlockKey> keys) override;
  PerTier<Link> links() const override;
  void ExpectLoads(const PerTier<int>& change) override;

  // As Load(), from the host and NVMe tiers only.
  void LoadLocal(const BlockKey& key, Executor& reply_on,
                 absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done);
  // What an engine's device memory gained and lost.
  void OnDevice(std::span<const BlockChange> changes);

  // Begins a stop, and returns at once. All that the node holds, and each block that its engines
  // compute from now on, is written to the disks and the shared volume if they lack it.
  void BeginSaving();
  // Ends a stop, once the engines are idle. It saves as BeginSaving() does, and blocks until the
  // shared volume has it all or `timeout` has passed. Nothing is written there afterwards. Gives
  // nothing if there is no such volume. Flush() waits for the disks. Call it at most once.
  std::optional<SaveReport> FinishSaving(absl::Duration timeout);
  // Blocks until the folders are listed, no published block waits to be written, and the observer
  // has heard of it all. A disk known to hang is not waited for. Returns false after `timeout`.
  bool Flush(absl::Duration timeout);

 private:
  class Driver;
  std::unique_ptr<Driver> driver_;
};

}  // namespace rekindle
