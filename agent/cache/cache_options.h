// How the user configures an agent's cache, and the limits that follow from that.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/files/block_file.h"

namespace rekindle {

// KV is derived from users' text, so by default a server forgets a block after a week without use.
inline constexpr absl::Duration kDefaultCacheMaxAge = absl::Hours(7 * 24);

struct CacheOptions {
  // Caches share their block files only if they agree on the digest, the format and the size.
  std::string model_digest;
  std::string kv_format;
  int64_t block_bytes = 0;
  int block_tokens = kBlockTokens;
  CacheShape shape{};

  int engines = 1;         // The number of engines that share the cache.
  int64_t host_bytes = 0;  // Less than one block turns the host tier off.
  // The quota of all `nvme_dirs` together. NVMe is off unless each folder has room for a block.
  int64_t nvme_bytes = 0;
  std::vector<std::filesystem::path> nvme_dirs;

  // The shared volume is a folder that all agents see. It is off if no folder is given, or if the
  // quota is less than one block.
  std::filesystem::path shared_dir{};
  int64_t shared_bytes = 0;
  // The agent that holds a lease collects the volume's garbage. This is how long the lease outlasts
  // a holder that dies. The intervals of garbage collection are fractions of it.
  absl::Duration lease_time = absl::Seconds(10);

  // Returns the bearer token to send to peers. It is called on any thread, and may be empty.
  std::function<std::string()> cluster_token{};

  // A block that nobody has used for this long is removed from every tier.
  absl::Duration max_age = absl::InfiniteDuration();
  // The name of the agent's ModelPool. On the shared volume, a pool's new `max_age` replaces its
  // old one, but not another pool's.
  std::string pool{};

  EvictionMode eviction = EvictionMode::kLru;  // It applies to the host and NVMe tiers.
  PredictionSources predictions{};

  // The longest that a call waits, and also the longest that a disk may take over one file.
  absl::Duration deadline = absl::Seconds(5);
};

BlockNamespace NamespaceOf(const CacheOptions& options);

// Returns the NVMe folders without repeats. A folder's index is its disk's number in a plan.
std::vector<std::filesystem::path> DistinctFolders(const CacheOptions& options);

// Works out the limits without touching any file.
CacheLimits LimitsOf(const CacheOptions& options);

// Logs a warning for each tier that `options` asks for but that is too small to hold a block, or
// a checkpoint.
void WarnOfTiersTooSmall(const CacheOptions& options, const CacheLimits& limits);

}  // namespace rekindle
