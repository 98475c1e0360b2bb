// What the tier bookkeeping is given, and what it asks its driver to do.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "core/block_key.h"
#include "core/tier.h"
#include "engine/block_store.h"

namespace rekindle {

struct CacheLimits {
  int slots = 0;          // Blocks that host memory has room for.
  bool host_tier = true;  // Otherwise a slot holds a block only on its way to or from a disk.
  int disks = 0;
  int64_t disk_quota_bytes = 0;  // Of each disk.
  int64_t block_bytes = 0;
  int64_t file_bytes = 0;                      // What a block takes of a quota.
  int disk_jobs = 8;                           // The most that one disk runs at once,
  int disk_writes = 2;                         // and how many of those may be writes.
  absl::Duration deadline = absl::Seconds(5);  // Of a call, and of a job.
  // How long a disk that refused a write is spared.
  absl::Duration retry_after = absl::Seconds(30);
  // How long stores may wait for the listing, which holds back writes.
  absl::Duration max_listing_wait = absl::Seconds(1);
  // How long stores may wait for writes before the host tier goes on without them.
  absl::Duration max_write_wait = absl::Seconds(1);
  absl::Duration max_age = absl::InfiniteDuration();  // Since a block's last use.
  EvictionMode eviction = EvictionMode::kLru;
  int block_tokens = kBlockTokens;

  int64_t shared_quota_bytes = 0;  // Zero if there is no shared volume.
  bool peers = false;              // Whether blocks may be pulled from other agents.
  // How long the shared volume or a peer may take over a block, and the volume over a lookup.
  absl::Duration remote_timeout = absl::Seconds(2);
  absl::Duration probe_timeout = absl::Milliseconds(500);

  // The most slots that reads of one remote source hold, or writes to the shared volume, or blocks
  // for peers. So one that hangs leaves most of them to the others.
  int remote_slots() const { return std::clamp(slots / 8, 1, 8); }
};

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

// As metrics label it.
constexpr std::string_view FaultName(CacheFault fault) {
  return std::array{"missing", "corrupt", "timeout", "full", "read_only", "io", "unsupported"}
      [static_cast<size_t>(fault)];
}

struct StoredFile {
  BlockKey key;
  int space = 0;  // Zero for this cache's namespace. A listing numbers the others.
  int64_t size_bytes = 0;
  absl::Time used = absl::UnixEpoch();
};

using CallId = int64_t;
using JobId = int64_t;

struct DiskJob {
  enum class Kind : uint8_t {
    kList,     // Report every file, through Found().
    kProbe,    // Report those of `files` that exist, through Found().
    kRead,     // Its one file into `slot`.
    kWrite,    // Its one file from `slot`.
    kRemove,   // All of `files`.
    kRestamp,  // Record when each of `files` was used, so that a restart evicts in the same order.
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
    kProbe,  // Say how many of `keys`, from their start, the shared volume holds.
    kRead,   // The one key from the shared volume into `slot`.
    kPull,   // The one key from `peer` into `slot`.
  };

  JobId id = 0;
  Kind kind = Kind::kProbe;
  int slot = -1;
  std::vector<BlockKey> keys;
  std::string peer;
};

struct RemoteResult {
  std::optional<CacheFault> fault{};
  std::string cause{};  // Of the fault, for the log.
  int held = 0;         // A probe's answer.
};

struct LookupAnswer {
  CallId call = 0;
  StoredPrefix prefix;
};

// Answers a load or a store. The slot is the caller's until it is given back.
struct SlotAnswer {
  CallId call = 0;
  std::optional<int> slot;
  Tier source = Tier::kHost;
};

struct CacheError {
  CacheFault fault = CacheFault::kIo;
  std::optional<int> disk;  // Nothing for the host tier.
};

struct RemoteError {
  Tier tier = Tier::kShared;
  CacheFault fault = CacheFault::kIo;
  std::string cause;
};

struct CachePlan {
  std::vector<LookupAnswer> lookups;
  std::vector<SlotAnswer> loads;
  std::vector<SlotAnswer> stores;
  std::vector<DiskJob> jobs;  // To start now.
  std::vector<RemoteJob> remote_jobs;
  std::vector<BlockKey> recalls;  // To ask the engines to store again.
  std::vector<BlockChange> changes;
  std::vector<CacheError> errors;
  std::vector<RemoteError> remote_errors;
  absl::Time wake_at = absl::InfiniteFuture();  // When to plan again, if nothing happens before.
};

}  // namespace rekindle
