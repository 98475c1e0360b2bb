#include "cli/flags/report_flags.h"

#include <cerrno>
#include <iostream>

#include "core/base/file.h"
#include "tools/report/render.h"

namespace rekindle {

std::vector<Flag> ReportFlags(ReportSettings& settings) {
  const auto definitions = ChoiceValue<MetricDefinitions>(
      {{"genai-perf", MetricDefinitions::kGenAiPerf}, {"llmperf", MetricDefinitions::kLlmPerf}});
  const auto target = TimeValue(absl::Microseconds(1));
  return {
      {"slo-ttft", settings.options.slo_ttft, target, "Target for the time to the first token"},
      {"slo-itl", settings.options.slo_itl, target, "Target for the mean time between tokens"},
      {"definitions", settings.options.definitions, definitions,
       "The tool whose definitions of the figures to use"},
      {"json", settings.json, PathValue("FILE"), "Write the report as JSON"},
      {"html", settings.html, PathValue("FILE"), "Write the report as a page with charts"},
  };
}

Status CheckReportFiles(const ReportSettings& settings) {
  if (settings.json && settings.json == settings.html) {
    return InvalidArgument("--json and --html name the same file");
  }
  if (settings.json) RETURN_IF_ERROR(WithContext(CheckWritable(*settings.json), "--json"));
  if (settings.html) RETURN_IF_ERROR(WithContext(CheckWritable(*settings.html), "--html"));
  return OkStatus();
}

Status PublishReport(const ReportSettings& settings, std::span<const RunReport> runs,
                     const SizingAdvice* advice) {
  // Each output is attempted even if another has failed. The files come first, because writing to a
  // closed pipe would end the process.
  Status status;
  if (settings.json) status.Update(SaveFile(*settings.json, RenderJson(runs, advice)));
  if (settings.html) status.Update(SaveFile(*settings.html, RenderHtml(runs, advice)));
  if (!(std::cout << RenderTable(runs, advice) << std::flush)) {
    status.Update(ErrnoError(errno, "standard output"));
  }
  return status;
}

}  // namespace rekindle
