// What the terminal and the page show of priced runs.
#pragma once

#include <span>
#include <string>

#include "tools/report/chart.h"
#include "tools/report/layout.h"

namespace rekindle {

// As in "10 GPUs in 2 nodes, each with 128 GiB of host cache and no NVMe".
std::string DescribeEquipment(const Equipment& equipment);

// Rows of a name and a value.
TextTable CostFacts(const RunCost& cost);

// One row for each run. Here and below, every run has a cost.
TextTable CostGrid(std::span<const RunReport* const> runs);

// One figure against the load, with a line for each group. Points are labelled with their GPUs if
// those differ, and else with the share of requests within both targets.
Chart CostChart(std::span<const std::vector<const RunReport*>> groups,
                std::optional<double> (RunCost::*figure)() const);

}  // namespace rekindle
