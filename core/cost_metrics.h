// The cost metrics that both agents and the operator export.
#pragma once

#include <string>

#include "core/base/metrics.h"
#include "core/prices.h"

namespace rekindle {

// Each agent counts its own equipment. A shared volume is counted by only one process, so that it
// is not counted twice.
inline prometheus::Counter& CostDollarsCounter(Metrics& metrics, CostComponent component) {
  return metrics.Counter("rekindle_cost_dollars_total", "What the equipment has cost, busy or not.",
                         {{"component", std::string(ComponentName(component))}});
}

inline prometheus::Gauge& PricedGauge(Metrics& metrics) {
  return metrics.Gauge("rekindle_priced", "1 if any price is set.");
}

}  // namespace rekindle
