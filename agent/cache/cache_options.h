#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"

namespace rekindle {

// KV stands for its users' text, so a server forgets it after a week unless told otherwise.
inline constexpr absl::Duration kDefaultCacheMaxAge = absl::Hours(7 * 24);

struct CacheOptions {
  // Blocks on disk are shared only between caches that agree on these three.
  std::string model_digest;
  std::string kv_format;
  int64_t block_bytes = 0;

  int engines = 1;         // That share the cache.
  int64_t host_bytes = 0;  // Less than a block turns the host tier off.
  // The quota of all the folders together. NVMe is off unless each has room for a block.
  int64_t nvme_bytes = 0;
  std::vector<std::filesystem::path> nvme_dirs;

  // The volume that all agents see. It is off without a folder, or without room for a block.
  std::filesystem::path shared_dir{};
  int64_t shared_bytes = 0;
  // How long the volume's lease outlasts its holder. All upkeep is paced by this.
  absl::Duration lease_time = absl::Seconds(10);

  // Gives the bearer token to send to peers. Called on any thread. May be empty.
  std::function<std::string()> cluster_token{};

  // A block that nobody has used for this long is removed from every tier.
  absl::Duration max_age = absl::InfiniteDuration();
  // On the shared volume, a pool's new `max_age` replaces its old one, but not another pool's.
  std::string pool{};

  EvictionMode eviction = EvictionMode::kLru;  // Of the host and NVMe tiers.
  PredictionSources predictions{};

  // The longest that a call waits, and that a disk may take over one file.
  absl::Duration deadline = absl::Seconds(5);
};

// The disks, in the order that the ledger numbers them. A folder that is named twice is one folder.
std::vector<std::filesystem::path> DistinctFolders(const CacheOptions& options);

// Touches no file.
CacheLimits LimitsOf(const CacheOptions& options);

}  // namespace rekindle
