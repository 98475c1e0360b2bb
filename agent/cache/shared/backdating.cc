#include "agent/cache/shared/backdating.h"

#include <algorithm>
#include <array>

namespace rekindle {
namespace {

// As shares of the turnover, two to each doubling like the model's ages. None is less, since an
// agent never sees the return of a session that has moved.
constexpr std::array kStays = {0.125, 0.1875, 0.25, 0.375, 0.5, 0.75};

}  // namespace

Backdating BackdatingFor(const ReuseModel& model, const ReuseForecast& forecast,
                         absl::Duration turnover) {
  const auto worth = [&](ReuseClass kind, double share) {
    return model.block_compute_s(kind) *
           model.HitDensity(kind, share * absl::ToDoubleSeconds(turnover));
  };
  float rent = worth(kAnyClass, 1);
  for (const double stay : kStays) rent = std::min(rent, worth(kAnyClass, stay));
  for (const double stay : kStays) {
    if (worth(forecast.own, stay) < rent) return {forecast.shared_blocks, turnover * (1 - stay)};
  }
  return {};
}

}  // namespace rekindle
