#include "controller/operator/volume_cost.h"

#include <utility>

#include "core/cost_metrics.h"

namespace rekindle {

void VolumeCost::Advance(const std::vector<ModelPool>& pools, bool leading, absl::Time now) {
  const double seconds =
      absl::ToDoubleSeconds(now - std::exchange(counted_until_, now).value_or(now));
  for (const ModelPool& pool : pools) {
    Metrics metrics = metrics_.ForPool(pool.key, pool.model_label());
    // A replica that does not lead exports the series too, at zero, so that Prometheus sees its
    // first increase.
    CostDollarsCounter(metrics, CostComponent::kShared)
        .Increment(leading ? pool.shared_dollars_per_s * seconds : 0);
    // Agents do not know the volume's price, so the gauge rekindle_priced is set here too. It is
    // left unset for a pool that has never had a volume price. That pool may have prices that only
    // agents know, and a 0 here would be wrong while it has no agents.
    const bool priced = pool.shared_dollars_per_s > 0;
    if (priced) ever_priced_.insert(pool.key);
    if (ever_priced_.contains(pool.key)) PricedGauge(metrics).Set(priced ? 1 : 0);
  }
}

}  // namespace rekindle
