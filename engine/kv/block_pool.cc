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
    : blocks_(size + kLists), kinds_(size), victims_(std::move(victims)) {
  for (BlockId id = size; id < size + kLists; ++id) blocks_[id].older = blocks_[id].newer = id;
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
  Evict(victim);
  return {*this, victim};
}

void BlockPool::Evict(BlockId id) {
  Unlink(id);
  const BlockKey key = *std::exchange(blocks_[id].key, std::nullopt);
  published_.erase(key);
  changes_.push_back({key, Tier::kDevice, false});
}

void BlockPool::DiscardIfProvisional(const BlockKey& key) {
  const auto found = published_.find(key);
  if (found == published_.end()) return;
  const BlockId id = found->second;
  if (blocks_[id].pins > 0 || blocks_[id].keeping != Keeping::kProvisional) return;
  Evict(id);
  free_.push_back(id);
}

BlockId BlockPool::Victim() {
  const BlockId expendable = blocks_[SentinelOf(Keeping::kExpendable)].newer;
  if (expendable < size()) return expendable;
  const BlockId oldest = blocks_[SentinelOf(Keeping::kNormal)].newer;
  if (!victims_) return oldest;
  const auto describe = [this](int id) {
    const Block& block = blocks_[id];
    return block.pins == 0 && block.key ? std::optional(block.idle) : std::nullopt;
  };
  return victims_->Victim(size(), describe, now_ns_).value_or(oldest);
}

bool BlockPool::Publish(const BlockKey& key, BlockPin& block, PageKind kind) {
  REKINDLE_CHECK(!blocks_[block.id()].key);
  const auto [entry, is_new] = published_.try_emplace(key, block.id());
  if (!is_new) {
    block = BlockPin(*this, entry->second);
    return false;
  }
  blocks_[block.id()].key = key;
  kinds_[block.id()] = kind;
  SetKeeping(block, Keeping::kNormal);
  Classify(block, kInDemandClass);
  changes_.push_back({key, Tier::kDevice, true});
  return true;
}

Status BlockPool::Audit(const std::vector<int>& holders) const {
  std::vector<int> states(size());
  for (const BlockId id : free_) ++states[id];
  int cached = 0;
  for (BlockId list = size(); list < size() + kLists; ++list) {
    for (BlockId id = blocks_[list].newer; id < size() && cached <= size();
         id = blocks_[id].newer) {
      ++states[id];
      ++cached;
    }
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
  block.newer = SentinelOf(block.keeping);
  block.older = std::exchange(blocks_[block.newer].older, id);
  blocks_[block.older].newer = id;
  ++cached_;
  // The clock ticks at each release, so that blocks released together keep their order.
  block.idle.used_ns = ++now_ns_;
  if (victims_ && block.keeping != Keeping::kExpendable) victims_->Offer(id, block.idle);
}

void BlockPool::Unlink(BlockId id) {
  const Block& block = blocks_[id];
  blocks_[block.older].newer = block.newer;
  blocks_[block.newer].older = block.older;
  --cached_;
}

}  // namespace rekindle
