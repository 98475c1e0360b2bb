#pragma once

#include <filesystem>
#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "agent/cache/files/block_file.h"
#include "agent/cache/tiered_cache.h"

namespace rekindle {

// A test block is larger than a disk page and not a whole number of pages, so its file is padded.
inline constexpr int64_t kBlockBytes = 10'000;
inline constexpr int64_t kFileBytes = BlockFileBytes(kBlockBytes);

CacheOptions OptionsFor(const std::filesystem::path& folder, int host_blocks, int nvme_blocks);

// Polls until `condition` holds. After a minute it throws, which fails the test.
void WaitUntil(absl::FunctionRef<bool()> condition);
// Runs `work`, which must log exactly one line, with `part` in it.
void ExpectOneLogLine(const std::string& part, absl::FunctionRef<void()> work);
// Gives this thread, and those it starts, mounts that no other process sees. Returns false if the
// system does not allow that.
bool UsePrivateMounts();

// A running TieredCache, used as an engine uses it. Blocks hold ContentOf() their keys, and a load
// that gives anything else fails the test.
class CacheRig {
 public:
  explicit CacheRig(const CacheOptions& options);

  TieredCache& cache() { return *cache_; }
  void Shutdown() { cache_.reset(); }

  // Each of these makes all its calls at once, and waits for them. Store() and Load() return the
  // number that succeeded.
  int Store(const std::vector<BlockKey>& keys);
  int Load(const std::vector<BlockKey>& keys, const SourceHint& where = {});
  StoredPrefix LookupPrefix(const std::vector<BlockKey>& keys, std::optional<PeerPrefix> peer = {});
  std::vector<Tier> Lookup(const std::vector<BlockKey>& keys, std::optional<PeerPrefix> peer = {}) {
    return LookupPrefix(keys, std::move(peer)).tiers;
  }
  // Stores a chain as a request that ends does, and waits until it is on disk.
  void Save(const std::vector<BlockKey>& keys);
  void Flush();
  // The future gives the tier that the block came from, or nothing after a miss.
  std::future<std::optional<Tier>> StartLoad(const BlockKey& key, SourceHint where = {});

  std::filesystem::path PathOf(const BlockKey& key) const;
  // Returns the blocks that the tier holds, as far as the cache's observer has been told.
  std::set<BlockKey> Observed(Tier tier);
  // Returns the links that the observer was last told of.
  PerTier<Link> ObservedLinks();
  double Errors(const std::string& reason, Tier tier = Tier::kNvme);
  const CacheOptions& options() const { return options_; }
  Metrics& metrics() { return metrics_; }

 private:
  const CacheOptions options_;
  Metrics metrics_{"pool", "model"};
  std::mutex mutex_;
  PerTier<std::set<BlockKey>> observed_;
  PerTier<Link> observed_links_;
  EventLoop engine_{"engine"};
  std::unique_ptr<TieredCache> cache_;
};

}  // namespace rekindle
