#include "engine/kv/block_pool.h"

namespace rekindle {

BlockPin::BlockPin(BlockPool& pool, BlockId id) : pool_(&pool), id_(id) { pool.Acquire(id); }

BlockPin::BlockPin(const BlockPin& other) : pool_(other.pool_), id_(other.id_) {
  if (pool_ != nullptr) pool_->Acquire(id_);
}

BlockPin& BlockPin::operator=(BlockPin other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(id_, other.id_);
  return *this;
}

BlockPin::~BlockPin() {
  if (pool_ != nullptr) pool_->Release(id_);
}

BlockPool::BlockPool(int size, std::optional<EvictionQueue> victims)
    : blocks_(size + 1), victims_(std::move(victims)) {
  blocks_[size].older = blocks_[size].newer = size;
  for (BlockId id = size - 1; id >= 0; --id) free_.push_back(id);
}

bool BlockPool::IsPinned(const BlockKey& key) const {
  const auto found = published_.find(key);
  return found != published_.end() && blocks_[found->second].pins > 0;
}

BlockPin BlockPool::Find(const BlockKey& key) {
  const auto found = published_.find(key);
  return found == published_.end() ? BlockPin() : BlockPin(*this, found->second);
}

BlockPin BlockPool::Allocate() {
  REKINDLE_CHECK(available() > 0);
  if (!free_.empty()) {
    const BlockId id = free_.back();
    free_.pop_back();
    return {*this, id};
  }
  const BlockId victim = Victim();
  Unlink(victim);
  const BlockKey key = *std::exchange(blocks_[victim].key, std::nullopt);
  published_.erase(key);
  changes_.push_back({key, Tier::kDevice, false});
  return {*this, victim};
}

BlockId BlockPool::Victim() {
  const BlockId oldest = blocks_.back().newer;
  if (!victims_) return oldest;
  const auto describe = [this](int id) {
    const Block& block = blocks_[id];
    return block.pins == 0 && block.key ? std::optional(block.idle) : std::nullopt;
  };
  return victims_->Victim(size(), describe, now_ns_).value_or(oldest);
}

bool BlockPool::Publish(const BlockKey& key, BlockPin& block) {
  REKINDLE_CHECK(!blocks_[block.id()].key);
  const auto [entry, is_new] = published_.try_emplace(key, block.id());
  if (!is_new) {
    block = BlockPin(*this, entry->second);
    return false;
  }
  blocks_[block.id()].key = key;
  Classify(block, kInDemandClass);
  changes_.push_back({key, Tier::kDevice, true});
  return true;
}

Status BlockPool::Audit(const std::vector<int>& holders) const {
  std::vector<int> states(size());
  for (const BlockId id : free_) ++states[id];
  int cached = 0;
  for (BlockId id = blocks_.back().newer; id != size() && cached <= size();
       id = blocks_[id].newer) {
    ++states[id];
    ++cached;
  }
  if (cached != cached_) return Internal("{} blocks are cached, not {}", cached, cached_);
  for (BlockId id = 0; id < size(); ++id) {
    const int pins = blocks_[id].pins;
    if (pins == holders[id] && states[id] + (pins > 0 ? 1 : 0) == 1) continue;
    return Internal("block {} has {} pins for {} holders, and is listed as available {} times", id,
                    pins, holders[id], states[id]);
  }
  return OkStatus();
}

void BlockPool::Acquire(BlockId id) {
  if (blocks_[id].pins++ == 0 && blocks_[id].key) Unlink(id);
}

void BlockPool::Release(BlockId id) {
  Block& block = blocks_[id];
  if (--block.pins > 0) return;
  if (!block.key) return free_.push_back(id);
  block.newer = size();
  block.older = std::exchange(blocks_.back().older, id);
  blocks_[block.older].newer = id;
  ++cached_;
  // The clock ticks at each release, so that blocks released together keep their order.
  block.idle.used_ns = ++now_ns_;
  if (victims_) victims_->Offer(id, block.idle);
}

void BlockPool::Unlink(BlockId id) {
  const Block& block = blocks_[id];
  blocks_[block.older].newer = block.newer;
  blocks_[block.newer].older = block.older;
  --cached_;
}

}  // namespace rekindle
