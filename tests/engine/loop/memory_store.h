#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "engine/block_store.h"

namespace rekindle {

// A BlockStore of one tier with no limit. It outlives engines, so a test can restart one.
class MemoryStore final : public BlockStore {
 public:
  using Pages = std::map<BlockKey, std::vector<std::byte>>;

  MemoryStore(const CacheShape& shape, int64_t page_bytes)
      : shape_(shape), page_bytes_(page_bytes) {}

  // No engine may be running when these are used.
  Pages& pages() { return pages_; }
  // Lookups still find the page, until a load of it has missed.
  void Damage(const BlockKey& key) { pages_.at(key).clear(); }

  void Lookup(std::vector<BlockKey> keys, std::string tenant, std::optional<PeerPrefix> peer,
              Executor& reply_on, absl::AnyInvocable<void(StoredPrefix)> done) override;
  void Load(const BlockKey& key, SourceHint hint, Executor& reply_on,
            absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) override;
  void Store(const BlockKey& key, bool to_disk, Executor& reply_on,
             absl::AnyInvocable<void(std::unique_ptr<ReservedBlock>)> done) override;
  void Touch(PrefixUse /*use*/) override {}
  void Prefetch(PrefetchSource /*source*/, std::vector<BlockKey> /*keys*/) override {}
  PerTier<Link> links() const override { return {}; }
  void ExpectLoads(const PerTier<int>& /*change*/) override {}

 private:
  class Reserved;

  const CacheShape shape_;
  const int64_t page_bytes_;
  std::mutex mutex_;
  Pages pages_;
};

}  // namespace rekindle
