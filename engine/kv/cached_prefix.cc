#include "engine/kv/cached_prefix.h"

namespace rekindle {
namespace {

// An attempt to resume may cost a load's whole timeout. After this many have failed, the sequence
// makes do with what the device has.
constexpr int kMostFailedAttempts = 4;

}  // namespace

void CachedPrefix::Extend(std::string_view tenant, std::string_view salt,
                          std::span<const Token> tokens) {
  tokens_ = static_cast<int>(tokens.size());
  if (tokens_ < (std::ssize(keys_) + 1) * block_tokens_) return;
  ExtendBlockKeys(tenant, salt, tokens, keys_, block_tokens_);
}

void CachedPrefix::Truncate(int blocks) {
  keys_.resize(blocks);
  tokens_ = std::min(tokens_, blocks * block_tokens_ + 1);
}

// A key also depends on all earlier tokens, so two chains that have parted never match again, and a
// binary search finds where they part.
int CachedPrefix::SharedBlocks(const CachedPrefix& other) const {
  const auto mine = std::span(keys_).first(std::min(keys_.size(), other.keys_.size()));
  if (mine.empty() || mine[0] != other.keys_[0]) return 0;
  const auto shared = [&](const BlockKey& key) { return key == other.keys_[&key - mine.data()]; };
  return static_cast<int>(std::partition_point(mine.begin(), mine.end(), shared) - mine.begin());
}

void CachedPrefix::ForEachCheckpointPage(int point, VisitPage visit) const {
  for (const GroupBlock of : CheckpointAt(shape_, point, block_tokens_)) {
    for (int page = 0; page < shape_.pages(of.group); ++page) visit(of, page, KeyOf(of, page));
  }
}

std::span<const BlockKey> CachedPrefix::LookupKeys() const {
  if (failed_attempts_ >= kMostFailedAttempts) return {};
  return std::span(keys_).first(std::min(last_point(), missed_block_.value_or(last_point())));
}

void CachedPrefix::OnLookup(StoredPrefix stored) {
  if (failed_attempts_ == 0) {
    stored_ = std::move(stored);
    return;
  }
  // The first lookup covered more keys. The full blocks that it found say where the lost checkpoint
  // should be made again, so they are kept.
  stored_.checkpoints.merge(stored.checkpoints);
}

void CachedPrefix::OnMiss(GroupBlock of) {
  missed_block_ = std::min(of.block, missed_block_.value_or(of.block));
  if (of.group != CacheGroup::kFull) {
    stored_.checkpoints.erase(of);
  } else if (of.block < std::ssize(stored_.tiers)) {
    stored_.tiers.resize(of.block);
  }
}

void CachedPrefix::EndAttempt(bool missed) {
  failed_attempts_ = missed ? failed_attempts_ + 1 : 0;
  if (!missed) missed_block_.reset();
  if (failed_attempts_ < kMostFailedAttempts) return;
  stored_.tiers.clear();
  stored_.checkpoints.clear();
}

std::optional<Tier> CachedPrefix::StoredTier(GroupBlock of) const {
  if (of.group == CacheGroup::kFull) {
    if (of.block >= std::ssize(stored_.tiers)) return std::nullopt;
    return stored_.tiers[of.block];
  }
  const auto found = stored_.checkpoints.find(of);
  return found == stored_.checkpoints.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Tier> CachedPrefix::TierOf(GroupBlock of) const {
  for (int page = 0; page < shape_.pages(of.group); ++page) {
    if (!pool_->Holds(KeyOf(of, page))) return StoredTier(of);
  }
  return Tier::kDevice;
}

int CachedPrefix::FullRun(Tier farthest) const {
  const int most = last_point();
  if (shape_.full_pages == 0) return most;
  const std::vector<Tier>& tiers = stored_.tiers;
  int run = 0;
  while (run < most && ((run < std::ssize(tiers) && tiers[run] <= farthest) || IsOnDevice(run))) {
    ++run;
  }
  return run;
}

int CachedPrefix::FindResumePoint(Tier farthest) const {
  const auto holds = [&](GroupBlock of) {
    const std::optional<Tier> tier = TierOf(of);
    return tier && *tier <= farthest;
  };
  return ResumePoint(shape_, FullRun(farthest), holds, block_tokens_);
}

int CachedPrefix::FindCachedEnd() const {
  int end = FullRun(kTiers.back());
  if (shape_.full_pages > 0) return end;
  while (end > 0 && !TierOf({CacheGroup::kWindow, end - 1})) --end;
  return end;
}

RequestDemand CachedPrefix::FindDemand() const {
  RequestDemand demand = {tokens_, 0, {}};
  const int point = shape_.is_plain() ? last_point() : FindResumePoint();
  Tier farthest = Tier::kDevice;
  ForEachCheckpointPage(point, [&](GroupBlock of, int, const BlockKey& key) {
    const Tier tier = pool_->Holds(key) ? Tier::kDevice : stored_.checkpoints.at(of);
    ++demand.checkpoint_pages[tier];
    farthest = std::max(farthest, tier);
  });
  if (shape_.full_pages == 0) demand.held_blocks[farthest] = point;
  for (int i = 0; i < point * shape_.full_pages; ++i) {
    const bool is_on_device = IsOnDevice(i);
    if (!is_on_device && i >= std::ssize(stored_.tiers)) break;
    const Tier tier = is_on_device ? Tier::kDevice : stored_.tiers[i];
    ++demand.held_blocks[tier];
    farthest = std::max(farthest, tier);
  }
  if (shape_.is_plain()) return demand;
  demand.near_point = farthest <= Tier::kHost ? point : FindResumePoint(Tier::kHost);
  return demand;
}

void CachedPrefix::ForEachStoredPage(absl::FunctionRef<void(const BlockKey&, Tier)> visit) const {
  const int point = FindResumePoint();
  for (int i = 0; i < std::min<int64_t>(point, std::ssize(stored_.tiers)); ++i) {
    if (!IsOnDevice(i)) visit(keys_[i], stored_.tiers[i]);
  }
  ForEachCheckpointPage(point, [&](GroupBlock of, int, const BlockKey& key) {
    if (!pool_->Holds(key)) visit(key, stored_.checkpoints.at(of));
  });
}

int CachedPrefix::PinnedPrefixBlocks() const {
  int pinned = 0;
  if (shape_.full_pages > 0) {
    const auto is_pinned = [this](const BlockKey& key) { return pool_->IsPinned(key); };
    pinned = static_cast<int>(std::ranges::find_if_not(keys_, is_pinned) - keys_.begin());
    if (pinned == 0 || shape_.is_plain()) return pinned;
  }
  // The blocks after the resume point are computed again. Whether farther tiers are used is decided
  // only at admission, but a later point needs all the pages that are counted here too.
  const int point = FindResumePoint(Tier::kHost);
  pinned = std::min(pinned, point);
  for (int block = FirstLastingWindowBlock(); shape_.window_pages > 0 && block < point; ++block) {
    for (int page = 0; page < shape_.window_pages; ++page) {
      if (pool_->IsPinned(KeyOf({CacheGroup::kWindow, block}, page))) ++pinned;
    }
  }
  return pinned;
}

int CachedPrefix::EvictableBlocks() const {
  if (shape_.full_pages == 0) return 0;
  const auto hits = std::span(keys_).first(shape_.is_plain() ? keys_.size() : FindResumePoint());
  return static_cast<int>(std::ranges::count_if(
      hits, [this](const BlockKey& key) { return pool_->Holds(key) && !pool_->IsPinned(key); }));
}

// The pages are released from the end of the chain, which is then evicted first.
void CachedPrefix::Renew(ReuseClass kind) const {
  ForEachCheckpointPage(shape_.is_plain() ? 0 : FindResumePoint(Tier::kDevice),
                        [&](GroupBlock, int, const BlockKey& key) {
                          const BlockPin page = pool_->Find(key);
                          pool_->SetKeeping(page, Keeping::kNormal);
                          pool_->Classify(page, kind);
                        });
  if (shape_.full_pages == 0) return;
  auto end = std::ranges::find_if(keys_, [&](const BlockKey& key) { return !pool_->Holds(key); });
  while (end != keys_.begin()) pool_->Classify(pool_->Find(*--end), kind);
}

}  // namespace rekindle
