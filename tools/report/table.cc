#include <algorithm>

#include "core/base/log.h"
#include "tools/report/cost_layout.h"
#include "tools/report/layout.h"
#include "tools/report/render.h"

namespace rekindle {
namespace {

std::string Line(std::string_view text) { return EscapeControlCharacters(text) + "\n"; }

// Columns after the first `left_columns` are aligned to the right.
std::string Aligned(const TextTable& table, size_t left_columns) {
  std::vector<size_t> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += "  " + (i < left_columns ? row[i] + padding : padding + row[i]);
    }
    text += Line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return text;
}

std::string OneRun(const RunReport& run) {
  std::string text = Line(SeriesTitle(run) + ": " + run.load) + "\n";
  text += Aligned(LatencyTable(run), 1) + "\n" + Aligned(Facts(run), 2);
  for (const std::string& warning : Warnings(run)) text += Line("  ! " + warning);
  return text;
}

std::string OneSeries(std::span<const RunReport* const> runs) {
  std::string text = Line(SeriesTitle(*runs[0])) + Aligned(ComparisonTable(runs), 1);
  if (runs[0]->cost) text += "\n" + Aligned(CostTable(runs), 1);
  for (const RunReport* run : runs) {
    for (const std::string& warning : Warnings(*run)) {
      text += Line("  ! " + run->load + ": " + warning);
    }
  }
  return text;
}

std::string AllRuns(std::span<const RunReport> runs) {
  if (runs.size() == 1) return OneRun(runs[0]);
  std::string text;
  for (const auto& series : GroupBySeries(runs)) {
    text += (text.empty() ? "" : "\n") + OneSeries(series);
  }
  return text;
}

}  // namespace

std::string RenderTable(std::span<const RunReport> runs, const SizingAdvice* advice) {
  std::string text = AllRuns(runs);
  if (advice == nullptr) return text;
  text += (text.empty() ? "" : "\n") + Line(advice->searched) + "\n";
  for (const std::string& finding : advice->findings) text += Line(finding);
  return text;
}

}  // namespace rekindle
