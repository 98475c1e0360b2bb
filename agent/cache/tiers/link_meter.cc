#include "agent/cache/tiers/link_meter.h"

#include <algorithm>
#include <cmath>

#include "core/tier.h"

namespace rekindle {
namespace {

constexpr absl::Duration kHalfLife = absl::Seconds(5);
constexpr absl::Duration kStaleAfter = absl::Minutes(1);

}  // namespace

void LinkMeter::CountOperations(absl::Time now) {
  operation_time_ += (now - last_change_) * transfers_;
  last_change_ = now;
}

void LinkMeter::Begin(absl::Time now) {
  CountOperations(now);
  if (transfers_++ == 0) counted_until_ = now;
}

void LinkMeter::End(int64_t bytes, absl::Time now) {
  CountOperations(now);
  --transfers_;
  const absl::Duration busy = now - counted_until_;
  counted_until_ = now;
  total_bytes_ += bytes;
  total_time_ += busy;
  if (bytes == 0) return;

  const double kept = std::exp2(-absl::FDivDuration(now - last_sample_, kHalfLife));
  recent_bytes_ = recent_bytes_ * kept + static_cast<double>(bytes);
  recent_s_ = recent_s_ * kept + absl::ToDoubleSeconds(busy);
  last_sample_ = now;
}

double LinkMeter::bytes_per_s(absl::Time now) const {
  const double guess = Link().bytes_per_s;
  if (recent_s_ <= 0) return guess;
  const double measured = recent_bytes_ / recent_s_;
  // A link that looks slow is avoided, so no transfer would ever correct a low reading. An old
  // reading is therefore raised to the default.
  return now - last_sample_ > kStaleAfter ? std::max(measured, guess) : measured;
}

}  // namespace rekindle
