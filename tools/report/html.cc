#include "tools/report/chart.h"
#include "tools/report/cost_layout.h"
#include "tools/report/layout.h"
#include "tools/report/render.h"

namespace rekindle {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Rekindle report</title>
<style>
:root { color-scheme: light dark; --paper: #fff; --ink: #1d1d22; --faint: #66666f; --rule: #e2e2e7;
  --alarm: #b3261e }
@media (prefers-color-scheme: dark) {
  :root { --paper: #17171b; --ink: #ececf0; --faint: #a2a2ad; --rule: #34343c; --alarm: #ff8a80 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1140px; margin: 0 auto; padding: 12px 24px 48px; overflow-wrap: anywhere }
h2 { font-size: 17px; margin: 32px 0 8px }
.note, thead { color: var(--faint) }
.warning { color: var(--alarm); margin: 6px 0 }
.legend { list-style: none; padding: 0 }
.charts { display: grid; gap: 24px;
  grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)) }
figure { margin: 0 }
figcaption { font-weight: 600 }
svg text { font-size: 11px; fill: var(--faint); stroke: var(--paper); stroke-width: 3px;
  paint-order: stroke; pointer-events: none }
.grid { stroke: var(--rule) }
.target { stroke: var(--alarm); stroke-dasharray: 2 3 }
polyline { fill: none; stroke: currentColor; stroke-width: 2 }
circle { fill: currentColor; stroke: currentColor }
.tail polyline { stroke-width: 1.2; stroke-dasharray: 5 4 }
.tail circle { fill: var(--paper) }
.scroll { overflow-x: auto; margin: 8px 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
td { padding: 4px 18px 4px 0; text-align: right; border-bottom: 1px solid var(--rule) }
td:first-child, .facts td { text-align: left }
summary { cursor: pointer; color: var(--faint); margin-top: 6px }
details .scroll { margin-left: 18px }
</style>
)";

constexpr std::string_view kLatencyHead = R"(<h1>Latency against throughput</h1>
<p class="note">Each point is one run. Solid lines are medians; dashed lines are 99th percentiles.</p>
)";

constexpr std::string_view kCostHead = R"(<h1>Cost against load</h1>
<p class="note">Power is an estimate, from a model. A label gives the GPUs, or if those never change,
the share of requests within both targets.</p>
)";

constexpr std::string_view kThroughput = "Output tokens a second, all requests together";

using Groups = std::vector<std::vector<const RunReport*>>;

std::string Figure(std::string_view caption, const Chart& chart) {
  return fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", caption,
                     RenderChart(chart));
}

Chart LatencyChart(const Groups& groups, Distribution RunReport::*latency,
                   std::optional<absl::Duration> target) {
  Chart chart = {std::string(kThroughput), {}, std::nullopt, FormatSeconds};
  if (target) chart.y_target = absl::ToDoubleSeconds(*target);
  for (size_t series = 0; series < groups.size(); ++series) {
    ChartLine median = {series, /*is_tail=*/false, {}}, tail = {series, /*is_tail=*/true, {}};
    for (const RunReport* run : groups[series]) {
      const Distribution& values = run->*latency;
      if (values.count == 0) continue;
      median.points.push_back({run->output_tokens_per_s, values.p50, run->load});
      tail.points.push_back({run->output_tokens_per_s, values.p99, run->load + ", p99"});
    }
    chart.lines.push_back(std::move(tail));
    chart.lines.push_back(std::move(median));
  }
  return chart;
}

Chart AttainmentChart(const Groups& groups) {
  Chart chart = {std::string(kThroughput), {}, std::nullopt, [](double percent) {
                   return FormatNumber(percent) + "%";
                 }};
  for (size_t series = 0; series < groups.size(); ++series) {
    chart.lines.push_back({series, /*is_tail=*/false, {}});
    for (const RunReport* run : groups[series]) {
      chart.lines.back().points.push_back(
          {run->output_tokens_per_s, 100 * run->slo_attainment, run->load});
    }
  }
  return chart;
}

std::string Charts(const Groups& groups, const ReportOptions& options) {
  return "<div class=\"charts\">\n" +
         Figure("Time to first token", LatencyChart(groups, &RunReport::ttft_s, options.slo_ttft)) +
         Figure("Inter-token latency", LatencyChart(groups, &RunReport::itl_s, options.slo_itl)) +
         Figure("End to end", LatencyChart(groups, &RunReport::e2e_s, std::nullopt)) +
         Figure("Requests within both targets", AttainmentChart(groups)) + "</div>\n";
}

std::string CostCharts(const Groups& groups) {
  return "<div class=\"charts\">\n" +
         Figure("Dollars a million output tokens",
                CostChart(groups, &RunCost::dollars_per_million_tokens)) +
         Figure("Output tokens a second per watt (estimate)",
                CostChart(groups, &RunCost::tokens_per_joule)) +
         "</div>\n";
}

std::string AdviceSection(const SizingAdvice& advice) {
  std::string html = "<h1>What costs least (simulated)</h1>\n";
  for (const std::string& finding : advice.findings) html += "<p>" + EscapeHtml(finding) + "</p>\n";
  return html + "<p class=\"note\">" + EscapeHtml(advice.searched) + "</p>\n";
}

std::string Table(const TextTable& table, bool has_heading) {
  std::string html;
  for (const auto& row : table) {
    std::string cells;
    for (const std::string& cell : row) cells += "<td>" + EscapeHtml(cell) + "</td>";
    const bool is_heading = has_heading && html.empty();
    html += is_heading ? "<thead><tr>" + cells + "</tr></thead>\n" : "<tr>" + cells + "</tr>\n";
  }
  return fmt::format("<div class=\"scroll{}\"><table>{}</table></div>\n",
                     has_heading ? "" : " facts", html);
}

std::string Title(const Groups& groups, size_t series) {
  return fmt::format(R"(<span style="color: {}">&#9679;</span> {})", SeriesColor(series),
                     EscapeHtml(SeriesTitle(*groups[series][0])));
}

std::string SeriesSection(const std::vector<const RunReport*>& runs) {
  std::string warnings, details;
  for (const RunReport* run : runs) {
    const std::string load = EscapeHtml(run->load);
    for (const std::string& warning : Warnings(*run)) {
      warnings += fmt::format("<p class=\"warning\">{}: {}</p>\n", load, EscapeHtml(warning));
    }
    details += fmt::format("<details{}><summary>{}, in full</summary>\n{}{}</details>\n",
                           runs.size() == 1 ? " open" : "", load,
                           Table(LatencyTable(*run), /*has_heading=*/true),
                           Table(Facts(*run), /*has_heading=*/false));
  }
  const std::string costs = runs[0]->cost ? Table(CostTable(runs), /*has_heading=*/true) : "";
  return Table(ComparisonTable(runs), /*has_heading=*/true) + costs + warnings + details;
}

}  // namespace

std::string RenderHtml(std::span<const RunReport> runs, const SizingAdvice* advice) {
  const Groups groups = GroupBySeries(runs);
  std::string legend, sections;
  for (size_t series = 0; series < groups.size(); ++series) {
    legend += "<li>" + Title(groups, series) + "</li>\n";
    sections += "<h2>" + Title(groups, series) + "</h2>\n" + SeriesSection(groups[series]);
  }
  legend = "<ul class=\"legend\">\n" + legend + "</ul>\n";
  std::string html(kHead);
  if (advice != nullptr) html += AdviceSection(*advice);
  if (!runs.empty()) {
    if (runs[0].cost) html += std::string(kCostHead) + legend + CostCharts(groups);
    html += std::string(kLatencyHead) + legend + Charts(groups, runs[0].options);
  }
  return html + sections + "</html>\n";
}

}  // namespace rekindle
