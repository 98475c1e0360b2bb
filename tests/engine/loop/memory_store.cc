#include "tests/engine/loop/memory_store.h"

#include <utility>

namespace rekindle {
namespace {

class LoadedCopy final : public LoadedBlock {
 public:
  explicit LoadedCopy(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}
  std::span<const std::byte> bytes() const override { return bytes_; }
  Tier source() const override { return Tier::kHost; }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace

class MemoryStore::Reserved final : public ReservedBlock {
 public:
  Reserved(MemoryStore& store, const BlockKey& key)
      : store_(store), key_(key), bytes_(store.page_bytes_) {}
  std::span<std::byte> bytes() override { return bytes_; }
  void MarkFilled() override {
    const std::lock_guard lock(store_.mutex_);
    store_.pages_.try_emplace(key_, bytes_);
  }

 private:
  MemoryStore& store_;
  BlockKey key_;
  std::vector<std::byte> bytes_;
};

void MemoryStore::Lookup(std::vector<BlockKey> keys, std::string /*tenant*/,
                         std::optional<PeerPrefix> /*peer*/, Executor& reply_on,
                         absl::AnyInvocable<void(StoredPrefix)> done) {
  const std::lock_guard lock(mutex_);
  StoredPrefix found;
  for (int block = 0; block < std::ssize(keys); ++block) {
    for (const CacheGroup group : kCacheGroups) {
      bool holds = shape_.pages(group) > 0;
      for (int page = 0; page < shape_.pages(group); ++page) {
        holds = holds && pages_.contains(PageKey(shape_, {group, block}, keys[block], page));
      }
      if (!holds) continue;
      if (group != CacheGroup::kFull) {
        found.checkpoints[{group, block}] = Tier::kHost;
      } else if (std::ssize(found.tiers) == block) {
        found.tiers.push_back(Tier::kHost);
      }
    }
  }
  reply_on.Post([done = std::move(done), found]() mutable { done(std::move(found)); });
}

void MemoryStore::Load(const BlockKey& key, SourceHint /*hint*/, Executor& reply_on,
                       absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<LoadedBlock> block;
  if (const auto page = pages_.find(key); page != pages_.end() && !page->second.empty()) {
    block = std::make_unique<LoadedCopy>(page->second);
  } else {
    pages_.erase(key);
  }
  reply_on.Post(
      [done = std::move(done), block = std::move(block)]() mutable { done(std::move(block)); });
}

void MemoryStore::Store(const BlockKey& key, bool /*to_disk*/, Executor& reply_on,
                        absl::AnyInvocable<void(std::unique_ptr<ReservedBlock>)> done) {
  reply_on.Post([this, key, done = std::move(done)]() mutable {
    done(std::make_unique<Reserved>(*this, key));
  });
}

}  // namespace rekindle
