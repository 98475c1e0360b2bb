// Puts a price on a simulated run.
#pragma once

#include "core/prices.h"
#include "tools/report/run_report.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

Equipment EquipmentOf(const SimulatedDeployment& deployment);

struct PriceModel {
  // `busy` is the fraction of the time in which the GPUs compute.
  RunCost CostOf(const Equipment& equipment, double busy, double tokens_per_s) const;
  // Returns a lower bound on the cost of any run on this equipment.
  double LeastDollarsPerHour(const Equipment& equipment) const;
  // Sets the cost of `run`, which was simulated on `deployment`, and adds a warning if that cost is
  // doubtful.
  void Price(const SimulatedDeployment& deployment, RunReport& run) const;

  Prices prices;
  PowerModel power;
};

}  // namespace rekindle
