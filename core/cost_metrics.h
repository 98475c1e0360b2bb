#pragma once

#include <string>

#include "core/base/metrics.h"
#include "core/prices.h"

namespace rekindle {

// Agents count their own equipment, and one process the volume that they share.
inline prometheus::Counter& CostDollarsCounter(Metrics& metrics, CostComponent component) {
  return metrics.Counter("rekindle_cost_dollars_total", "What the equipment has cost, busy or not.",
                         {{"component", std::string(ComponentName(component))}});
}

inline prometheus::Gauge& PricedGauge(Metrics& metrics) {
  return metrics.Gauge("rekindle_priced", "1 if any price is set.");
}

}  // namespace rekindle
