#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "core/base/event_loop.h"
#include "core/block_key.h"
#include "core/generator.h"
#include "core/tier.h"
#include "engine/prefetch_source.h"
#include "engine/prefix_use.h"

namespace rekindle {

// A stored block's bytes in host memory, kept there until this is destroyed (on any thread).
class LoadedBlock {
 public:
  virtual ~LoadedBlock() = default;
  virtual std::span<const std::byte> bytes() const = 0;
  virtual Tier source() const = 0;
};

// Host memory for a block on its way down. Destroying it (on any thread) publishes the block if
// MarkFilled() was called, and otherwise gives the memory back.
class ReservedBlock {
 public:
  virtual ~ReservedBlock() = default;
  virtual std::span<std::byte> bytes() = 0;
  virtual void MarkFilled() = 0;
};

struct StoredPrefix {
  std::vector<Tier> tiers;  // The quickest tier of each block in the run of keys that is held.
  // How many blocks of the chain, from its start, are worth a write to disk.
  int disk_blocks = std::numeric_limits<int>::max();
};

// Where a block is thought to be. A load tries there first, unless the agent holds the block.
struct SourceHint {
  Tier tier = Tier::kHost;
  std::string peer{};  // The URL of another agent that has it, if one is known.
};

// The tiers below the device, as an engine sees them. Thread-safe. Each call completes exactly
// once, on `reply_on`, within a bounded time whatever the storage does. Nothing here can fail a
// request: what cannot be loaded is computed. The store outlives the blocks it hands out.
class BlockStore {
 public:
  virtual ~BlockStore() = default;

  // Finds the longest run at the start of `keys`, and counts it as used. Pins nothing.
  virtual void Lookup(std::vector<BlockKey> keys, std::string tenant,
                      std::optional<PeerPrefix> peer, Executor& reply_on,
                      absl::AnyInvocable<void(StoredPrefix)> done) = 0;

  // Gives null if the block is gone, corrupt or too slow to come.
  virtual void Load(const BlockKey& key, SourceHint where, Executor& reply_on,
                    absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) = 0;

  // Gives null if the block is held already or is on its way, or if there is no room in time.
  virtual void Store(const BlockKey& key, bool to_disk, Executor& reply_on,
                     absl::AnyInvocable<void(std::unique_ptr<ReservedBlock>)> done) = 0;

  // A request has ended, and those of its blocks that are held count as used now. A block is
  // useless without those before it, so the chain should be evicted from its end.
  virtual void Touch(PrefixUse visit) = 0;

  // Brings `keys` to the host tier, in order, whenever no load needs the link.
  virtual void Prefetch(PrefetchSource source, std::vector<BlockKey> keys) = 0;

  // Of the tiers below the host's, as they are now. Cheap, and never waits for storage.
  virtual PerTier<Link> links() const = 0;
  // Adds to the loads that are still to be asked for, which links() counts as queued.
  virtual void ExpectLoads(const PerTier<int>& change) = 0;
};

}  // namespace rekindle
