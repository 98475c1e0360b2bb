// Puts a price on a simulated run.
#pragma once

#include "core/prices.h"
#include "tools/report/run_report.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

Equipment EquipmentOf(const SimulatedDeployment& deployment);

struct PriceModel {
  // `busy` is the share of time that the GPUs compute.
  RunCost CostOf(const Equipment& equipment, double busy, double tokens_per_s) const;
  // No run on this equipment costs less.
  double LeastDollarsPerHour(const Equipment& equipment) const;
  // Gives `run`, which is of `deployment`, its cost, and warns of what makes that doubtful.
  void Price(const SimulatedDeployment& deployment, RunReport& run) const;

  Prices prices;
  PowerModel power;
};

}  // namespace rekindle
