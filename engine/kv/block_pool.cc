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

BlockPool::BlockPool(int size, LruGuard* guard)
    : blocks_(size + kLists),
      page_numbers_(size),
      guard_(guard),
      victims_(guard != nullptr ? &guard->AddTable(*this) : nullptr) {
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
  const BlockId victim = TakeVictim();
  Evict(victim);
  return {*this, victim};
}

void BlockPool::Evict(BlockId id) {
  if (victims_ != nullptr) victims_->OnRemove(id);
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

std::optional<IdleBlock> BlockPool::Idle(int id) const {
  const Block& block = blocks_[id];
  if (block.pins > 0 || !block.key || block.keeping == Keeping::kExpendable) return std::nullopt;
  return block.idle;
}

std::optional<int> BlockPool::NumberOf(const BlockKey& key) const {
  const auto found = published_.find(key);
  return found == published_.end() ? std::nullopt : std::optional(found->second);
}

BlockId BlockPool::TakeVictim() {
  const BlockId expendable = blocks_[SentinelOf(Keeping::kExpendable)].newer;
  if (expendable < size()) return expendable;
  const BlockId oldest = blocks_[SentinelOf(Keeping::kNormal)].newer;
  if (victims_ == nullptr) return oldest;
  const BlockId victim = victims_->Victim(now_ns_).value_or(oldest);
  victims_->OnEvict(victim);
  return victim;
}

bool BlockPool::Publish(const BlockKey& key, BlockPin& block, PageKind kind) {
  REKINDLE_CHECK(!blocks_[block.id()].key);
  const auto [entry, is_new] = published_.try_emplace(key, block.id());
  if (!is_new) {
    block = BlockPin(*this, entry->second);
    return false;
  }
  blocks_[block.id()].key = key;
  blocks_[block.id()].group = kind.group;
  if (kind.group != CacheGroup::kFull) page_numbers_[block.id()] = kind.page;
  SetKeeping(block, Keeping::kNormal);
  Classify(block, kInDemandClass);
  if (guard_ != nullptr) guard_->OnAdd(*victims_, block.id());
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
  if (blocks_[id].pins++ > 0 || !blocks_[id].key) return;
  Unlink(id);
  if (victims_ != nullptr) victims_->OnUse(id);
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
  if (victims_ != nullptr && block.keeping != Keeping::kExpendable) {
    victims_->Offer(id, block.idle);
  }
}

void BlockPool::Unlink(BlockId id) {
  const Block& block = blocks_[id];
  blocks_[block.older].newer = block.newer;
  blocks_[block.newer].older = block.older;
  --cached_;
}

}  // namespace rekindle
