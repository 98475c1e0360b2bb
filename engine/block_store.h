// The interface through which an engine reaches the cache tiers below its device.
#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "core/base/event_loop.h"
#include "core/block_key.h"
#include "core/cache_shape.h"
#include "core/generator.h"
#include "core/tier.h"
#include "engine/prefetch_source.h"
#include "engine/prefix_use.h"

namespace rekindle {

// A stored block whose bytes are in host memory. They stay there until this object is destroyed,
// which may happen on any thread.
class LoadedBlock {
 public:
  virtual ~LoadedBlock() = default;
  virtual std::span<const std::byte> bytes() const = 0;
  virtual Tier source() const = 0;
};

// Host memory reserved for a block that is being copied from the device. Destroying it, on any
// thread, publishes the block if MarkFilled() was called, and otherwise frees the memory.
class ReservedBlock {
 public:
  virtual ~ReservedBlock() = default;
  virtual std::span<std::byte> bytes() = 0;
  virtual void MarkFilled() = 0;
};

// The answer to a lookup: what the store holds of a prompt.
struct StoredPrefix {
  // For each of the leading blocks that it holds of the full group, the quickest tier that has it.
  std::vector<Tier> tiers;
  // How many of the prompt's blocks, counted from its start, are worth writing to disk.
  int disk_blocks = std::numeric_limits<int>::max();
  // The blocks of the window and the snapshots of which it holds every page, each with the slowest
  // tier that one of the pages must come from. These include all that host memory and the local
  // disks hold. Other tiers, and disks that are still being listed, are searched only for the
  // checkpoint of the latest resume point that the lookup's keys allow. So the keys should end
  // before the prompt's last token.
  std::map<GroupBlock, Tier> checkpoints{};
};

// Where a block is thought to be. A load tries there first, unless this agent holds the block.
struct SourceHint {
  Tier tier = Tier::kHost;
  std::string peer{};  // The URL of another agent that has it, if one is known.
};

// The tiers below the device, as an engine sees them. Thread-safe. Each call that takes a callback
// completes exactly once, on `reply_on`, and within a bounded time whatever the storage does.
// Nothing here can fail a request, because a block that cannot be loaded is computed instead. The
// store must outlive the blocks that it hands out.
//
// The store knows the model's CacheShape. Lookup() and Touch() take the keys of blocks of tokens.
// The other calls take the keys of pages, which PageKey() gives.
class BlockStore {
 public:
  virtual ~BlockStore() = default;

  // Finds the longest run of stored blocks at the start of `keys`, and their checkpoints. It marks
  // the run and its latest checkpoint as recently used. It pins nothing, so a later load may still
  // miss.
  virtual void Lookup(std::vector<BlockKey> keys, std::string tenant,
                      std::optional<PeerPrefix> peer, Executor& reply_on,
                      absl::AnyInvocable<void(StoredPrefix)> done) = 0;

  // Brings a block into host memory. `done` gets null if the block is gone, is corrupt or takes too
  // long.
  virtual void Load(const BlockKey& key, SourceHint hint, Executor& reply_on,
                    absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) = 0;

  // Reserves host memory for a block that the engine wants to store. `done` gets null if the block
  // is already stored or being stored, or if no room comes free in time. `to_disk` says whether the
  // block is worth writing to disk too; see StoredPrefix::disk_blocks.
  virtual void Store(const BlockKey& key, bool to_disk, Executor& reply_on,
                     absl::AnyInvocable<void(std::unique_ptr<ReservedBlock>)> done) = 0;

  // Reports that a request has ended, so that its stored blocks count as used now. A block is
  // useless without the blocks before it, so the store should evict the last ones first.
  virtual void Touch(PrefixUse use) = 0;

  // Brings `keys` to the host tier, in order, whenever no load needs the link.
  virtual void Prefetch(PrefetchSource source, std::vector<BlockKey> keys) = 0;

  // Returns the present rate and backlog of the links from the tiers below the host tier. It is
  // cheap, and never waits for storage.
  virtual PerTier<Link> links() const = 0;
  // Adjusts the number of loads that the engine has decided on but not yet requested. links()
  // counts those as queued.
  virtual void ExpectLoads(const PerTier<int>& change) = 0;
};

}  // namespace rekindle
