#include "tools/report/cost_layout.h"

#include <algorithm>

#include "core/base/units.h"

namespace rekindle {
namespace {

std::string Known(std::optional<double> value) { return value ? FormatNumber(*value) : "-"; }
std::string Size(int64_t size_bytes) { return size_bytes > 0 ? FormatSize(size_bytes) : "-"; }
std::string Gpus(int count) { return fmt::format("{} GPU{}", count, count == 1 ? "" : "s"); }

std::string Amount(int64_t size_bytes, std::string_view tier) {
  return fmt::format("{} {}", size_bytes > 0 ? FormatSize(size_bytes) + " of" : "no", tier);
}

}  // namespace

std::string DescribeEquipment(const Equipment& equipment) {
  std::string text = Gpus(equipment.gpus);
  if (equipment.nodes > 1) text += fmt::format(" in {} nodes, each node", equipment.nodes);
  text +=
      fmt::format(" with {} and {}", Amount(equipment.host_bytes / equipment.nodes, "host cache"),
                  Amount(equipment.nvme_bytes / equipment.nodes, "NVMe"));
  if (equipment.shared_bytes > 0)
    text += ", and " + Amount(equipment.shared_bytes, "shared volume");
  return text;
}

TextTable CostFacts(const RunCost& cost) {
  std::string parts;
  for (const CostComponent component : kComponents) {
    if (cost.dollars_per_hour[component] == 0) continue;
    parts += fmt::format("{} {} {}", parts.empty() ? ":" : ",", ComponentName(component),
                         FormatNumber(cost.dollars_per_hour[component]));
  }
  return {
      {"Equipment", DescribeEquipment(cost.equipment)},
      {"Dollars an hour", FormatNumber(cost.dollars_per_hour.total()) + parts},
      {"Dollars a million output tokens", Known(cost.dollars_per_million_tokens())},
      {"Output tokens a dollar", Known(cost.tokens_per_dollar())},
      {"Watts (estimate)", FormatNumber(cost.watts)},
      {"Output tokens a joule (estimate)", Known(cost.tokens_per_joule())},
  };
}

TextTable CostTable(std::span<const RunReport* const> runs) {
  TextTable table = {{"Load", "GPUs", "Host", "NVMe", "$/hour", "$/M tokens", "Tokens/$",
                      "Watts (est.)", "Tokens/J (est.)"}};
  for (const RunReport* run : runs) {
    const RunCost& cost = *run->cost;
    table.push_back({run->load, std::to_string(cost.equipment.gpus),
                     Size(cost.equipment.host_bytes), Size(cost.equipment.nvme_bytes),
                     FormatNumber(cost.dollars_per_hour.total()),
                     Known(cost.dollars_per_million_tokens()), Known(cost.tokens_per_dollar()),
                     FormatNumber(cost.watts), Known(cost.tokens_per_joule())});
  }
  return table;
}

Chart CostChart(std::span<const std::vector<const RunReport*>> groups,
                std::optional<double> (RunCost::*figure)() const) {
  const RunReport& first = *groups[0][0];
  const bool gpus_differ = std::ranges::any_of(groups, [&](const auto& runs) {
    return std::ranges::any_of(runs, [&](const RunReport* run) {
      return run->cost->equipment.gpus != first.cost->equipment.gpus;
    });
  });
  Chart chart = {"Load, in " + first.load_unit, {}, std::nullopt, FormatNumber};
  for (size_t series = 0; series < groups.size(); ++series) {
    ChartLine line = {series, /*is_tail=*/false, {}};
    for (const RunReport* run : groups[series]) {
      const std::optional<double> value = (*run->cost.*figure)();
      if (!value) continue;
      line.points.push_back({run->load_amount, *value,
                             gpus_differ ? Gpus(run->cost->equipment.gpus)
                                         : fmt::format("{:.0f}%", 100 * run->slo_attainment)});
    }
    std::ranges::sort(line.points, {}, &ChartPoint::x);
    chart.lines.push_back(std::move(line));
  }
  return chart;
}

}  // namespace rekindle
