#include "engine/kv/retention/reuse_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace rekindle {
namespace {

constexpr int kTokensPerMark = 512;
// The rest share one class. With the features below, that makes fewer classes than kInDemandClass.
constexpr int kMostTenants = 15;
// What was seen counts half after this many visits.
constexpr double kHalfLifeVisits = 4000;

int Doublings(int64_t count, int most) {
  return std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(count))), most);
}

// 1, 2, 3 to 4, 5 to 8, and more.
int TurnFeature(int turn) { return Doublings(turn - 1, 4); }
// Under 512 new tokens, under 2,048, and so on by fours.
int GrowthFeature(int64_t tokens) {
  return (Doublings(std::max<int64_t>(tokens, 0) / 512, 7) + 1) / 2;
}
int SharingFeature(int visits) { return Doublings(visits / 4, 3); }

}  // namespace

ReuseModel::ReuseModel(int most_marks, int block_tokens)
    : generation_size_(most_marks / 2),
      block_tokens_(block_tokens),
      stride_(std::max(1, kTokensPerMark / block_tokens)) {}

float ReuseModel::HitDensity(ReuseClass kind, double age_s) const {
  if (kind != kInDemandClass) return rates_.HitDensity(kind, age_s);
  // Its request may be gone without a word, so in the end it is a block like any other.
  const double minutes = std::max(age_s, 0.0) / 60;
  return rates_.HitDensity(kAnyClass, age_s) + static_cast<float>(2 * std::exp(-4 * minutes));
}

// Closer together at the start, so that short chains have some.
int ReuseModel::NextMarkAfter(int blocks) const { return blocks + std::clamp(blocks, 1, stride_); }

std::vector<ReuseModel::Known> ReuseModel::Recall(std::span<const BlockKey> keys) {
  std::vector<Known> known;
  for (int blocks = 1; blocks <= std::ssize(keys); blocks = NextMarkAfter(blocks)) {
    const uint64_t key = keys[blocks - 1].Short();
    Generation& holder = newer_.marks.contains(key) ? newer_ : older_;
    const auto mark = holder.marks.find(key);
    if (mark == holder.marks.end()) break;
    known.push_back({blocks, mark->second, &holder.records[mark->second.record]});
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
    if (rates_.visits(rates_.Child(own_, slot)) >= 0.5) continue;
    for (const ReuseClass top : {own_, shared_}) rates_.Forget(rates_.Child(top, slot));
    tenants_[slot] = tenant;  // The last one has gone quiet.
    return slot;
  }
  return kMostTenants;
}

// A chain is the next turn of the last visit that it has a mark of, unless it branches off where
// others have passed. A mark with more visits than the conversation has had turns is shared.
ReuseModel::Place ReuseModel::Classify(std::span<const Known> known, int prompt_blocks,
                                       const std::string& tenant) {
  Place place;
  int known_blocks = 0;
  if (!known.empty()) {
    const Known& last = known.back();
    known_blocks = last.blocks;
    const bool continues =
        last.mark.visits == 1 || (last.mark.at_end && last.mark.visits <= last.record->turn);
    if (continues) place.turn = last.record->turn + 1;
  }
  const int slot = TenantSlot(tenant);
  const int64_t growth = int64_t{prompt_blocks - known_blocks} * block_tokens_;
  place.forecast.own = rates_.Child(rates_.Child(rates_.Child(own_, slot), TurnFeature(place.turn)),
                                    GrowthFeature(growth));
  for (auto mark = known.rbegin(); mark != known.rend(); ++mark) {
    if (mark->mark.visits <= place.turn) continue;
    place.forecast.shared_blocks = mark->blocks;
    place.forecast.shared =
        rates_.Child(rates_.Child(shared_, slot), SharingFeature(mark->mark.visits));
    break;
  }
  return place;
}

ReuseForecast ReuseModel::Predict(std::span<const BlockKey> keys, const std::string& tenant) {
  return Classify(Recall(keys), static_cast<int>(keys.size()), tenant).forecast;
}

ReuseUpdate ReuseModel::Observe(const PrefixUse& visit, absl::Time now) {
  const std::vector<Known> known = Recall(visit.keys);
  Place place = Classify(known, visit.prompt_blocks, visit.tenant);
  ReuseForecast& forecast = place.forecast;
  forecast.own = rates_.Child(forecast.own, static_cast<int>(visit.ending));
  rates_.AddVisit(forecast.own, visit.block_compute_s);
  if (forecast.shared_blocks > 0) rates_.AddVisit(forecast.shared, visit.block_compute_s);

  ReuseUpdate lesson = {forecast, ++visits_};
  if (!known.empty() && 2 * known.back().blocks >= known.back().record->prompt_blocks) {
    lesson.previous = known.back().record->visit;
  }
  for (const Known& mark : known) CountReuse(mark, now - visit.took);
  Remember(visit, known, place, now);
  // A refit goes through every record and class, so each visit pays for a few.
  const int64_t size = std::ssize(newer_.records) + std::ssize(older_.records) + 8 * classes();
  if (visits_ - refitted_at_ >= 8 + size / 256) Refit(now);
  return lesson;
}

void ReuseModel::CountReuse(const Known& known, absl::Time arrival) {
  Part& part = known.record->parts[known.mark.shared ? 1 : 0];
  const double age_s = std::max(0.0, absl::ToDoubleSeconds(arrival - known.record->ended));
  rates_.AddIdleTime(part.kind, known.record->counted_s, age_s, 1.0 / part.marks);
  rates_.AddReuse(part.kind, age_s, 1.0 / part.marks);
  --part.idle_marks;
}

void ReuseModel::Remember(const PrefixUse& visit, std::span<const Known> known, const Place& place,
                          absl::Time now) {
  Record record = {visits_, now, 0, place.turn, visit.prompt_blocks};
  record.parts = {Part{place.forecast.own}, Part{place.forecast.shared}};
  size_t index = 0;
  for (int blocks = 1; blocks <= std::ssize(visit.keys) && index < generation_size_;
       blocks = NextMarkAfter(blocks), ++index) {
    const int visits = index < known.size() ? known[index].mark.visits : 0;
    const Mark mark = {static_cast<uint32_t>(newer_.records.size()),
                       static_cast<uint16_t>(std::min(visits + 1, 0xffff)),
                       blocks <= place.forecast.shared_blocks,
                       NextMarkAfter(blocks) > visit.prompt_blocks};
    newer_.marks[visit.keys[blocks - 1].Short()] = mark;
    Part& part = record.parts[mark.shared ? 1 : 0];
    part.idle_marks = ++part.marks;
  }
  newer_.records.push_back(record);
  if (std::max(newer_.marks.size(), 4 * newer_.records.size()) >= generation_size_) {
    // Their memory is used again, or a server's would rise and fall by megabytes for ever.
    std::swap(older_, newer_);
    newer_.marks.erase(newer_.marks.begin(), newer_.marks.end());
    newer_.records.clear();
  }
}

void ReuseModel::Refit(absl::Time now) {
  for (Generation* generation : {&older_, &newer_}) {
    for (Record& record : generation->records) {
      if (record.parts[0].idle_marks + record.parts[1].idle_marks == 0) continue;
      const double age_s = absl::ToDoubleSeconds(now - record.ended);
      for (const Part& part : record.parts) {
        if (part.idle_marks == 0) continue;
        rates_.AddIdleTime(part.kind, record.counted_s, age_s, 1.0 * part.idle_marks / part.marks);
      }
      record.counted_s = age_s;
    }
  }
  const auto passed = static_cast<double>(visits_ - std::exchange(refitted_at_, visits_));
  rates_.Refit(std::exp2(-passed / kHalfLifeVisits));
}

}  // namespace rekindle
