#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "absl/time/time.h"

namespace rekindle {

// Tracks a counter's highest rate between two samples of the last minute. Prometheus scrapes too
// rarely to see such bursts. Not thread-safe.
class PeakRate {
 public:
  // Takes the counter's present value, and returns the peak rate per second.
  double Sample(double count, absl::Time now) {
    if (last_ && now > last_->first) {
      rates_.emplace_back(now, (count - last_->second) / absl::ToDoubleSeconds(now - last_->first));
    }
    last_ = {now, count};
    std::erase_if(rates_, [&](const Point& rate) { return now - rate.first > absl::Minutes(1); });
    return rates_.empty() ? 0 : std::ranges::max(rates_, {}, &Point::second).second;
  }

 private:
  using Point = std::pair<absl::Time, double>;

  std::optional<Point> last_;
  std::deque<Point> rates_;
};

}  // namespace rekindle
