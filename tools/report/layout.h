// The tables and text that the terminal and the HTML page share. They are plain text, which each
// escapes in its own way.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/report/run_report.h"

namespace rekindle {

// The first row is the heading, and the first column names each row.
using TextTable = std::vector<std::vector<std::string>>;

// Both give about three significant digits.
std::string FormatNumber(double value);
std::string FormatSeconds(double seconds);

// Groups the runs by series, in order of first appearance.
std::vector<std::vector<const RunReport*>> GroupBySeries(std::span<const RunReport> runs);

// Returns text such as "summary 2000/100 (measured)".
std::string SeriesTitle(const RunReport& run);

// Returns one row for each run.
TextTable ComparisonTable(std::span<const RunReport* const> runs);

// These two describe one run in full. The first has its latencies. The second has the rest, as rows
// of a name and a value with no heading.
TextTable LatencyTable(const RunReport& run);
TextTable Facts(const RunReport& run);

// Returns the failures by cause, and anything else that makes the figures doubtful.
std::vector<std::string> Warnings(const RunReport& run);

}  // namespace rekindle
