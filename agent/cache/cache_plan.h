// The vocabulary between the cache's decision-making classes and their driver: the limits that they
// are given, and the plans in which they say what to do.
//
// A slot is the place of one block in host memory. A disk is one NVMe folder. A chain is a prompt's
// blocks in order; a block is useless without those before it. A call is a lookup, load or store
// that awaits its answer. A job is one piece of I/O that the driver runs.
//
// What the tiers hold are pages, which core/cache_shape.h defines along with checkpoints. A block
// of most models is one page, so pages are called blocks wherever the difference does not matter.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "core/block_key.h"
#include "core/cache_shape.h"
#include "core/tier.h"
#include "engine/block_store.h"

namespace rekindle {

struct CacheLimits {
  int slots = 0;
  // If false, the slots are only a staging area: a slot holds a block while it is on its way
  // between a device and a lower tier, and no longer.
  bool host_tier = true;
  int disks = 0;
  int64_t disk_quota_bytes = 0;  // The quota of each disk.
  int64_t block_bytes = 0;
  int64_t file_bytes = 0;  // The size of a block's file, which is what counts against a quota.
  int disk_jobs = 8;       // The most jobs that one disk runs at once.
  int disk_writes = 2;     // The most writes among those jobs.
  // The longest that a call waits for its answer, and that a disk job may take.
  absl::Duration deadline = absl::Seconds(5);
  // After a disk or the shared volume refuses a write, writing to it is held back for this long.
  absl::Duration retry_after = absl::Seconds(30);
  // A disk takes no writes until its files have been listed, which can make stores wait. They may
  // do so until this long after the start, and are refused from then on.
  absl::Duration max_listing_wait = absl::Seconds(1);
  // How long a store may wait for disk writes to free a slot before the host tier goes on without
  // waiting for the disks.
  absl::Duration max_write_wait = absl::Seconds(1);
  // A block is removed this long after its last use.
  absl::Duration max_age = absl::InfiniteDuration();
  EvictionMode eviction = EvictionMode::kLru;
  int block_tokens = kBlockTokens;
  CacheShape shape{};

  int64_t shared_quota_bytes = 0;  // Zero if there is no shared volume.
  bool peers = false;              // Whether blocks may be pulled from other agents.
  // How long the shared volume or a peer may take to deliver a block.
  absl::Duration remote_timeout = absl::Seconds(2);
  // How long the shared volume may take to say which blocks it holds.
  absl::Duration probe_timeout = absl::Milliseconds(500);

  // If false, CacheCore::BeginSaving() does nothing, and the core is spared tracking the blocks
  // in device memory.
  bool saves_at_stop = true;

  // The most slots that any one of these may hold: the reads from one remote source, the writes to
  // the shared volume, and the blocks being sent to peers. If one of them hangs, most slots stay
  // free for the others.
  int remote_slots() const { return std::clamp(slots / 8, 1, 8); }
  // The size of a checkpoint whose window is full. It is zero for a plain model.
  int64_t checkpoint_pages() const {
    const int64_t window_blocks = BlocksFor(std::max(0, shape.window_tokens - 1), block_tokens);
    return window_blocks * shape.window_pages + shape.state_pages;
  }
};

// Why a tier could not deliver or keep a block.
enum class CacheFault : uint8_t {
  kMissing,
  kCorrupt,
  kTimeout,
  kFull,
  kReadOnly,
  kIo,
  kUnsupported
};
inline constexpr std::array kCacheFaults = {
    CacheFault::kMissing,  CacheFault::kCorrupt, CacheFault::kTimeout,    CacheFault::kFull,
    CacheFault::kReadOnly, CacheFault::kIo,      CacheFault::kUnsupported};

// Returns the value of the `reason` label in the metrics.
constexpr std::string_view FaultName(CacheFault fault) {
  return std::array{"missing", "corrupt", "timeout", "full", "read_only", "io", "unsupported"}
      [static_cast<size_t>(fault)];
}

// A block's file on a disk or on the shared volume.
struct StoredFile {
  BlockKey key;
  // The number of the file's BlockNamespace. On a disk, zero is this cache's own namespace, and the
  // disk's listing numbers those of other models from one.
  int space = 0;
  int64_t size_bytes = 0;
  absl::Time used = absl::UnixEpoch();  // When the block was last used.
  GroupBlock of{};                      // Only the SharedWriter sets this, for a chain's pages.
};

using CallId = int64_t;
using JobId = int64_t;

struct DiskJob {
  enum class Kind : uint8_t {
    kList,    // Report every file through CacheCore::DiskFound().
    kProbe,   // Report those of `files` that exist, in the same way.
    kRead,    // Read the one file in `files` into `slot`.
    kWrite,   // Write the one file in `files` from `slot`.
    kRemove,  // Remove all of `files`.
    // Record on disk when each of `files` was last used, so that a restart evicts in the same
    // order.
    kUpdateTimes,
  };

  JobId id = 0;
  Kind kind = Kind::kList;
  int disk = 0;
  int slot = -1;
  std::vector<StoredFile> files;
};

// A read from outside the node.
struct RemoteJob {
  enum class Kind : uint8_t {
    kProbe,   // Say how many of `keys`, from their start, the shared volume holds.
    kSearch,  // Find the latest checkpoint on the shared volume of the chain with these `keys`.
    kRead,    // Read the one block in `keys` from the shared volume into `slot`.
    kPull,    // Pull the one block in `keys` from `peer` into `slot`.
  };

  JobId id = 0;
  Kind kind = Kind::kProbe;
  int slot = -1;
  std::vector<BlockKey> keys;
  std::string peer;             // The peer's URL.
  std::set<GroupBlock> held{};  // For a search, the checkpoints' blocks that other tiers have.
};

struct RemoteResult {
  std::optional<CacheFault> fault{};
  std::string cause{};              // Describes the fault, for the log.
  int held = 0;                     // A probe's answer, in blocks.
  std::vector<GroupBlock> found{};  // A search's answer.
};

struct LookupAnswer {
  CallId call = 0;
  StoredPrefix prefix;
};

// Answers a load or a store. There is no slot if the load missed or the store was refused.
// Otherwise the slot is the caller's until it gives it back.
struct SlotAnswer {
  CallId call = 0;
  std::optional<int> slot;
  Tier source = Tier::kHost;  // Where a loaded block came from.
};

// An error of the host tier or of a disk.
struct CacheError {
  CacheFault fault = CacheFault::kIo;
  std::optional<int> disk;  // Empty for the host tier.
};

// An error of the shared volume or of a peer.
struct RemoteError {
  Tier tier = Tier::kShared;
  CacheFault fault = CacheFault::kIo;
  std::string cause;
};

// What the driver is to do now: deliver the answers, start the jobs, and report the rest.
struct CachePlan {
  std::vector<LookupAnswer> lookups;
  std::vector<SlotAnswer> loads;
  std::vector<SlotAnswer> stores;
  std::vector<DiskJob> jobs;
  std::vector<RemoteJob> remote_jobs;
  // Blocks that only device memory may still hold. The driver asks the engines to store them again.
  std::vector<BlockKey> recalls;
  std::vector<BlockChange> changes;  // What the host and NVMe tiers gained and lost.
  std::vector<CacheError> errors;
  std::vector<RemoteError> remote_errors;
  absl::Time wake_at = absl::InfiniteFuture();  // When to plan again, if nothing happens before.
};

}  // namespace rekindle
