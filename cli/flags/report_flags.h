// The flags that shape the report of `bench` and `simulate`, and say where it goes.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "cli/flags/flag.h"
#include "tools/report/run_report.h"
#include "tools/report/sizing_advice.h"

namespace rekindle {

struct ReportSettings {
  ReportOptions options;
  std::optional<std::filesystem::path> json;
  std::optional<std::filesystem::path> html;
};

// Returns the flags --json, --html, --definitions, --slo-ttft and --slo-itl.
std::vector<Flag> ReportFlags(ReportSettings& settings);

// Checks that the report's files can be written, without changing them. Call it before the runs, so
// that their results are not lost to a mistyped path.
Status CheckReportFiles(const ReportSettings& settings);

// Prints the report's table to standard output, and writes its files.
Status PublishReport(const ReportSettings& settings, std::span<const RunReport> runs,
                     const SizingAdvice* advice = nullptr);

}  // namespace rekindle
