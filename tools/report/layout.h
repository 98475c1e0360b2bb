// What the terminal and the page show, as plain text that each escapes in its own way.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/report/run_report.h"

namespace rekindle {

// The first row is the heading, and the first column names each row.
using TextTable = std::vector<std::vector<std::string>>;

// About three digits.
std::string FormatNumber(double value);
std::string FormatSeconds(double seconds);

// The runs of each series, in order of first appearance.
std::vector<std::vector<const RunReport*>> GroupBySeries(std::span<const RunReport> runs);

// As in "summary 2000/100 (measured)".
std::string SeriesTitle(const RunReport& run);

// One row for each run.
TextTable ComparisonGrid(std::span<const RunReport* const> runs);

// One run in full: its latencies, and the rest as rows of a name and a value, without a heading.
TextTable LatencyGrid(const RunReport& run);
TextTable Facts(const RunReport& run);

// What a reader must not miss: failures by cause, and whatever makes the figures doubtful.
std::vector<std::string> Warnings(const RunReport& run);

}  // namespace rekindle
