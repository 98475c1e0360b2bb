#include "agent/cache/shared/backdating.h"

#include <algorithm>
#include <array>

namespace rekindle {
namespace {

// The lifetimes that a backdated chain may get, as shares of the turnover. There are two to each
// doubling, as with the ages in ReuseModel. None is shorter than an eighth, because the model
// underestimates reuse: an agent never sees the return of a session that has moved to another node.
constexpr std::array kStays = {0.125, 0.1875, 0.25, 0.375, 0.5, 0.75};

}  // namespace

Backdating BackdatingFor(const ReuseModel& model, const ReuseForecast& forecast,
                         absl::Duration turnover) {
  const auto worth = [&](ReuseClass kind, double share) {
    return model.block_compute_s(kind) *
           model.HitDensity(kind, share * absl::ToDoubleSeconds(turnover));
  };
  float least_worth = worth(kAnyClass, 1);
  for (const double stay : kStays) least_worth = std::min(least_worth, worth(kAnyClass, stay));
  for (const double stay : kStays) {
    if (worth(forecast.own, stay) < least_worth)
      return {forecast.shared_blocks, turnover * (1 - stay)};
  }
  return {};
}

}  // namespace rekindle
