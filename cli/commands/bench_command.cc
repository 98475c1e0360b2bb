#include <unistd.h>

#include <cstdio>
#include <memory>
#include <random>

#include "cli/commands/commands.h"
#include "cli/flags/report_flags.h"
#include "cli/flags/workload_flags.h"
#include "cli/setup/signals.h"
#include "core/base/log.h"
#include "core/base/machine.h"
#include "tools/load/load_generator.h"

namespace rekindle {
namespace {

constexpr absl::Duration kLogInterval = absl::Seconds(10);

struct BenchSettings {
  TargetOptions target;
  std::optional<std::string> api_key;
  WorkloadSettings workload;
  ReportSettings report;
};

// Shows a run's progress. On a terminal it redraws one line, and elsewhere it logs a line now and
// then.
class ProgressLine {
 public:
  explicit ProgressLine(const WorkloadSpec& spec) : spec_(spec) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (on_terminal_) Draw("");
  }

  void Show(const LoadProgress& progress) {
    if (on_terminal_) return Draw(Describe(progress));
    if (progress.elapsed < next_log_) return;
    next_log_ += kLogInterval;
    LogInfo("{}", Describe(progress));
  }

 private:
  // Turns line wrapping off while it draws, because a line that has wrapped cannot be drawn over.
  static void Draw(const std::string& text) {
    std::fputs(("\r\x1b[K\x1b[?7l" + text + "\x1b[?7h").c_str(), stderr);
  }

  std::string Describe(const LoadProgress& progress) const {
    const std::string elapsed =
        absl::FormatDuration(absl::Floor(progress.elapsed, absl::Seconds(1)));
    const double measured_s = absl::ToDoubleSeconds(progress.elapsed - spec_.warmup);
    if (measured_s <= 0)
      return fmt::format("{}: warming up, {} in flight", elapsed, progress.in_flight);
    return fmt::format("{}: {}{} ended, {} failed, {} in flight, {:.0f} tokens/s", elapsed,
                       progress.ended, spec_.requests ? fmt::format(" of {}", *spec_.requests) : "",
                       progress.failed, progress.in_flight,
                       static_cast<double>(progress.output_tokens) / measured_s);
  }

  const WorkloadSpec& spec_;
  const bool on_terminal_ = isatty(STDERR_FILENO) != 0 && EnvironmentVariable("TERM") != "dumb";
  absl::Duration next_log_ = kLogInterval;
};

Status OverallStatus(const std::vector<RunReport>& reports) {
  if (StopSignalHasArrived()) return absl::CancelledError("interrupted");
  for (const RunReport& report : reports) {
    if (report.failed == report.requests) {
      return Unavailable("no measured request succeeded with {}", report.load);
    }
  }
  return OkStatus();
}

Status Bench(BenchSettings settings) {
  // A server's cache outlives a run, so repeated prompts would be cache hits. Without --seed, each
  // run therefore gets new prompts.
  if (!settings.workload.seed) settings.workload.seed = std::random_device()() % 1'000'000'000;
  ASSIGN_OR_RETURN(std::vector<WorkloadSpec> runs, PlanRuns(settings.workload));
  RETURN_IF_ERROR(CheckReportFiles(settings.report));

  CatchStopSignals();
  settings.target.should_stop = StopSignalHasArrived;
  settings.target.api_key =
      settings.api_key.value_or(EnvironmentVariable("OPENAI_API_KEY").value_or(""));
  ASSIGN_OR_RETURN(TargetServer target, TargetServer::Open(settings.target, runs[0].turns > 1));

  std::vector<RunReport> reports;
  for (WorkloadSpec& spec : runs) {
    spec.seed += reports.size();
    LogInfo("run {} of {}: {}, {}, {}", reports.size() + 1, runs.size(), target.model(),
            DescribeWorkload(spec), DescribeLoad(spec));
    ProgressLine line(spec);
    reports.push_back(MeasureRun(target, spec, settings.report.options,
                                 std::bind_front(&ProgressLine::Show, &line)));
    if (StopSignalHasArrived()) break;
  }
  RETURN_IF_ERROR(PublishReport(settings.report, reports));
  return OverallStatus(reports);
}

std::vector<Flag> ServerFlags(BenchSettings& settings) {
  const auto routes = ChoiceValue<TargetRoute>({{"chat", TargetRoute::kChat},
                                                {"completions", TargetRoute::kCompletions},
                                                {"token-ids", TargetRoute::kTokenIds}});
  FlagType<std::string> json_object = TextValue("JSON");
  json_object.parse = [](const std::string& text) -> StatusOr<std::string> {
    RETURN_IF_ERROR(CheckExtraBody(text));
    return text;
  };
  TargetOptions& target = settings.target;
  return {
      {"model", target.model, TextValue("NAME"), "The model to ask for [the server's first]"},
      {"api-key", settings.api_key, TextValue("KEY"), "Sent as a bearer token [$OPENAI_API_KEY]"},
      {"route", target.route, routes, "How prompts are sent [chat]"},
      {"extra-body", target.extra_body, json_object,
       "Merged into each request; null removes a field"},
      {"timeout", target.timeout, TimeValue(absl::Milliseconds(1)),
       "A request that takes longer has failed"},
  };
}

}  // namespace

Command BenchCommand() {
  const auto settings = std::make_shared<BenchSettings>();
  std::vector<Flag> flags = ServerFlags(*settings);
  AppendFlags(flags, WorkloadFlags(settings->workload));
  AppendFlags(flags, ReportFlags(settings->report));
  const FlagType<HttpUrl> url = {"URL", ParseHttpUrl, [](const HttpUrl&) { return std::string(); }};
  return {
      .name = "bench",
      .summary = "Measure any OpenAI-compatible server",
      .argument = Flag("url", settings->target.url, url,
                       "The server, such as http://127.0.0.1:8000; also as --url URL"),
      .flags = std::move(flags),
      .takes_config = true,
      .run = [settings] { return Bench(*settings); },
  };
}

}  // namespace rekindle
