#include "engine/kv/retention/reuse_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace rekindle {
namespace {

constexpr int kTokensPerAnchor = 512;
// This many tenants get classes of their own, and the rest share one set. With the features below,
// every class's number then stays below kInDemandClass.
constexpr int kMostTenants = 15;
// An observation loses half of its weight over this many uses.
constexpr double kHalfLifeUses = 4000;

int Doublings(int64_t count, int most) {
  return std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(count))), most);
}

// Sorts turns into 1, 2, 3 to 4, 5 to 8, and more.
int TurnFeature(int turn) { return Doublings(turn - 1, 4); }
// Sorts pauses into under 16 s, under 64 s, under 256 s, and more.
int PauseFeature(absl::Duration pause) {
  return (Doublings(std::max<int64_t>(absl::ToInt64Seconds(pause), 0) / 16, 5) + 1) / 2;
}
// Sorts growth into under 512 new tokens, under 2,048, and so on by factors of four.
int GrowthFeature(int64_t tokens) {
  return (Doublings(std::max<int64_t>(tokens, 0) / 512, 7) + 1) / 2;
}
int SharingFeature(int uses) { return Doublings(uses / 4, 3); }

}  // namespace

ReuseModel::ReuseModel(int most_anchors, int block_tokens)
    : generation_size_(most_anchors / 2),
      block_tokens_(block_tokens),
      stride_(std::max(1, kTokensPerAnchor / block_tokens)) {}

float ReuseModel::HitDensity(ReuseClass kind, double age_s) const {
  if (kind != kInDemandClass) return rates_.HitDensity(kind, age_s);
  // A block that is in demand gets a bonus. Its request may have ended without being reported, so
  // the bonus decays until the block counts like any other.
  const double minutes = std::max(age_s, 0.0) / 60;
  return rates_.HitDensity(kAnyClass, age_s) + static_cast<float>(2 * std::exp(-4 * minutes));
}

// Anchors are closer together at the start of a chain, so that short chains have some.
int ReuseModel::NextAnchorAfter(int blocks) const {
  return blocks + std::clamp(blocks, 1, stride_);
}

int ReuseModel::MostSharedBlocks(const ReuseForecast& forecast) const {
  return NextAnchorAfter(forecast.shared_blocks) - 1;
}

std::vector<ReuseModel::KnownAnchor> ReuseModel::Recall(std::span<const BlockKey> keys) {
  std::vector<KnownAnchor> known;
  for (int blocks = 1; blocks <= std::ssize(keys); blocks = NextAnchorAfter(blocks)) {
    const uint64_t key = keys[blocks - 1].Short();
    Generation& holder = newer_.anchors.contains(key) ? newer_ : older_;
    const auto anchor = holder.anchors.find(key);
    if (anchor == holder.anchors.end()) break;
    known.push_back({blocks, anchor->second, &holder.records[anchor->second.record]});
  }
  return known;
}

int ReuseModel::TenantSlot(const std::string& tenant) {
  const auto found = std::ranges::find(tenants_, tenant);
  if (found != tenants_.end()) return static_cast<int>(found - tenants_.begin());
  if (tenants_.size() < kMostTenants) {
    tenants_.push_back(tenant);
    return static_cast<int>(tenants_.size()) - 1;
  }
  for (int slot = 0; slot < kMostTenants; ++slot) {
    if (rates_.uses(rates_.Child(own_, slot)) >= 0.5) continue;
    for (const ReuseClass top : {own_, shared_}) rates_.Forget(rates_.Child(top, slot));
    tenants_[slot] = tenant;  // The slot's previous tenant has gone quiet.
    return slot;
  }
  return kMostTenants;
}

// The chain's last known anchor decides whether it is the next turn of a conversation. It is if
// that anchor has been used only once, or if the anchor ended the conversation's last prompt and
// has had no more uses than the conversation has had turns. Otherwise the chain branches off where
// others have been too, and starts a new conversation. An anchor counts as shared if it has had
// more uses than this chain's conversation has had turns.
ReuseModel::Classification ReuseModel::Classify(std::span<const KnownAnchor> known,
                                                int prompt_blocks, const std::string& tenant,
                                                absl::Time arrival) {
  Classification classed;
  int known_blocks = 0;
  if (!known.empty()) {
    const KnownAnchor& last = known.back();
    known_blocks = last.blocks;
    const bool continues =
        last.anchor.uses == 1 || (last.anchor.at_end && last.anchor.uses <= last.record->turn);
    if (continues) classed.turn = last.record->turn + 1;
  }
  const int slot = TenantSlot(tenant);
  const int64_t growth = int64_t{prompt_blocks - known_blocks} * block_tokens_;
  ReuseClass own = rates_.Child(rates_.Child(own_, slot), TurnFeature(classed.turn));
  if (classed.turn > 1) own = rates_.Child(own, PauseFeature(arrival - known.back().record->ended));
  classed.forecast.own = rates_.Child(own, GrowthFeature(growth));
  for (auto anchor = known.rbegin(); anchor != known.rend(); ++anchor) {
    if (anchor->anchor.uses <= classed.turn) continue;
    classed.forecast.shared_blocks = anchor->blocks;
    classed.forecast.shared =
        rates_.Child(rates_.Child(shared_, slot), SharingFeature(anchor->anchor.uses));
    break;
  }
  return classed;
}

ReuseForecast ReuseModel::Predict(std::span<const BlockKey> keys, const std::string& tenant,
                                  absl::Time now) {
  return Classify(Recall(keys), static_cast<int>(keys.size()), tenant, now).forecast;
}

ReuseUpdate ReuseModel::Observe(const PrefixUse& use, absl::Time now) {
  const std::vector<KnownAnchor> known = Recall(use.keys);
  Classification classed = Classify(known, use.prompt_blocks, use.tenant, now - use.took);
  ReuseForecast& forecast = classed.forecast;
  // Conversations part somewhere before the next anchor. What they share is of use only with the
  // checkpoint there.
  if (!use.checkpoints.empty()) forecast.shared_blocks = MostSharedBlocks(forecast);
  forecast.own = rates_.Child(forecast.own, static_cast<int>(use.ending));
  rates_.AddUse(forecast.own, use.block_compute_s);
  if (forecast.shared_blocks > 0) rates_.AddUse(forecast.shared, use.block_compute_s);

  ReuseUpdate update = {forecast, ++uses_};
  if (!known.empty() && 2 * known.back().blocks >= known.back().record->prompt_blocks) {
    update.previous = known.back().record->use;
  }
  for (const KnownAnchor& anchor : known) CountReuse(anchor, now - use.took);
  Remember(use, known, classed, now);
  // A refit goes through every record and class, so the interval grows with their number to keep
  // the cost of each use small.
  const int64_t size = std::ssize(newer_.records) + std::ssize(older_.records) + 8 * classes();
  if (uses_ - refitted_at_ >= 8 + size / 256) Refit(now);
  return update;
}

void ReuseModel::CountReuse(const KnownAnchor& known, absl::Time arrival) {
  Part& part = known.record->parts[known.anchor.shared ? 1 : 0];
  const double age_s = std::max(0.0, absl::ToDoubleSeconds(arrival - known.record->ended));
  rates_.AddIdleTime(part.kind, known.record->counted_s, age_s, 1.0 / part.anchors);
  rates_.AddReuse(part.kind, age_s, 1.0 / part.anchors);
  --part.idle_anchors;
}

void ReuseModel::Remember(const PrefixUse& use, std::span<const KnownAnchor> known,
                          const Classification& classed, absl::Time now) {
  Record record = {uses_, now, 0, classed.turn, use.prompt_blocks};
  record.parts = {Part{classed.forecast.own}, Part{classed.forecast.shared}};
  size_t index = 0;
  for (int blocks = 1; blocks <= std::ssize(use.keys) && index < generation_size_;
       blocks = NextAnchorAfter(blocks), ++index) {
    const int uses = index < known.size() ? known[index].anchor.uses : 0;
    const Anchor anchor = {static_cast<uint32_t>(newer_.records.size()),
                           static_cast<uint16_t>(std::min(uses + 1, 0xffff)),
                           blocks <= classed.forecast.shared_blocks,
                           NextAnchorAfter(blocks) > use.prompt_blocks};
    newer_.anchors[use.keys[blocks - 1].Short()] = anchor;
    Part& part = record.parts[anchor.shared ? 1 : 0];
    part.idle_anchors = ++part.anchors;
  }
  newer_.records.push_back(record);
  if (std::max(newer_.anchors.size(), 4 * newer_.records.size()) >= generation_size_) {
    // The older generation's memory is reused. Otherwise a server's memory would keep rising and
    // falling by megabytes.
    std::swap(older_, newer_);
    newer_.anchors.erase(newer_.anchors.begin(), newer_.anchors.end());
    newer_.records.clear();
  }
}

void ReuseModel::Refit(absl::Time now) {
  for (Generation* generation : {&older_, &newer_}) {
    for (Record& record : generation->records) {
      if (record.parts[0].idle_anchors + record.parts[1].idle_anchors == 0) continue;
      const double age_s = absl::ToDoubleSeconds(now - record.ended);
      for (const Part& part : record.parts) {
        if (part.idle_anchors == 0) continue;
        rates_.AddIdleTime(part.kind, record.counted_s, age_s,
                           1.0 * part.idle_anchors / part.anchors);
      }
      record.counted_s = age_s;
    }
  }
  const auto passed = static_cast<double>(uses_ - std::exchange(refitted_at_, uses_));
  rates_.Refit(std::exp2(-passed / kHalfLifeUses));
}

}  // namespace rekindle
