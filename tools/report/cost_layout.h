// The tables and charts of priced runs, which the terminal and the HTML page share.
#pragma once

#include <span>
#include <string>

#include "tools/report/chart.h"
#include "tools/report/layout.h"

namespace rekindle {

// Returns text such as "10 GPUs in 2 nodes, each node with 128 GiB of host cache and no NVMe".
std::string DescribeEquipment(const Equipment& equipment);

// Returns rows of a name and a value.
TextTable CostFacts(const RunCost& cost);

// Returns one row for each run. Here and in CostChart(), every run must have a cost.
TextTable CostTable(std::span<const RunReport* const> runs);

// Plots one figure against the load, with a line for each group. Points are labelled with their
// number of GPUs if those differ, and otherwise with the share of requests that met both targets.
Chart CostChart(std::span<const std::vector<const RunReport*>> groups,
                std::optional<double> (RunCost::*figure)() const);

}  // namespace rekindle
