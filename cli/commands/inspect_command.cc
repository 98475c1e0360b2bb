#include <cerrno>
#include <cstdio>
#include <memory>
#include <optional>

#include "cli/commands/commands.h"
#include "cli/commands/find_config.h"
#include "cli/commands/save_refusal.h"
#include "cli/flags/model_flags.h"
#include "cli/setup/agent_setup.h"
#include "core/base/stall_watchdog.h"
#include "core/base/units.h"
#include "tools/inspect/model_report.h"

namespace rekindle {
namespace {

struct InspectSettings {
  std::string model;
  std::string revision = "main";
  ModelOptions options;
  std::optional<int> max_model_len;
  DeviceChoice device = DeviceChoice::kAuto;
  bool check_gpus = false;
  bool json = false;
  std::optional<std::filesystem::path> sizes_to;
};

StatusOr<inspect::ModelFigures> ReadFigures(const InspectSettings& settings) {
  ASSIGN_OR_RETURN(const ModelConfig config,
                   FindModelConfig(settings.model, settings.revision, settings.options));
  ASSIGN_OR_RETURN(const int context_tokens, ContextTokens(settings.max_model_len, config));
  return inspect::FiguresOf(config, context_tokens);
}

// Refuses only what can never fit. What is free, and so the room for KV, shows when an agent
// starts.
Status CheckThisMachinesGpus(int64_t weight_bytes) {
  ASSIGN_OR_RETURN(const std::vector<GpuInfo> gpus, ChooseGpus(DeviceChoice::kAuto));
  for (const GpuInfo& gpu : gpus) {
    if (weight_bytes < gpu.memory_bytes) continue;
    return Unimplemented(
        "the model's weights take {}, but {} has {}, and an engine has only one GPU",
        FormatSize(weight_bytes), gpu.name, FormatSize(gpu.memory_bytes));
  }
  return OkStatus();
}

inspect::ModelReport ReportOn(const InspectSettings& settings) {
  const StatusOr<inspect::ModelFigures> figures = ReadFigures(settings);
  if (!figures.ok()) return {.model = settings.model, .verdict = figures.status()};
  inspect::ModelReport report = {.model = settings.model, .figures = *figures};
  if (settings.device == DeviceChoice::kCuda && !figures->cuda_support.ok()) {
    report.verdict = Unimplemented("{}; --device cpu can run it", Message(figures->cuda_support));
  } else if (settings.check_gpus && settings.device != DeviceChoice::kCpu) {
    report.verdict = CheckThisMachinesGpus(figures->costs.weight_bytes);
  }
  return report;
}

// Any error but a refusal, such as a missing folder or a hub that is down, may pass. It stays an
// error, so that Kubernetes tries again.
Status SaveSizes(const std::filesystem::path& file, const inspect::ModelReport& report) {
  if (absl::IsUnimplemented(report.verdict) || absl::IsInvalidArgument(report.verdict)) {
    return SaveRefusal(file, report.verdict);
  }
  if (!report.verdict.ok() || !report.figures) return report.verdict;
  return SaveFile(file, fmt::format("{} {}\n", report.figures->costs.weight_bytes,
                                    report.figures->kv_bytes_per_token));
}

Status Inspect(const InspectSettings& settings) {
  const StallWatchdog watch;
  const inspect::ModelReport report = ReportOn(settings);
  std::string text;
  if (settings.json) {
    text = inspect::AsJson(report);
  } else if (report.figures) {
    text = inspect::AsText(report.model, *report.figures);
  }
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    return ErrnoError(errno, "standard output");
  }
  return settings.sizes_to ? SaveSizes(*settings.sizes_to, report) : report.verdict;
}

}  // namespace

Command InspectCommand() {
  const auto settings = std::make_shared<InspectSettings>();
  Flag model = ModelArgument(settings->model);
  model.help = "A model's folder, its config file, or its id on the Hugging Face hub";
  Flag device = DeviceFlag(settings->device);
  device.help = "With cuda, refuses a model that only the CPU can run";
  return {
      .name = "inspect",
      .summary = "Say whether a model would be served and what it needs, from its config alone",
      .argument = model,
      .flags = {SwitchFlag("json", settings->json, "Print JSON"),
                RevisionFlag(settings->revision),
                QuantizationFlag(settings->options.quantize),
                {"kv-type", settings->options.kv_type, KvTypeValue(), "How KV is stored"},
                MaxModelLenFlag(settings->max_model_len),
                device,
                SwitchFlag("check-gpus", settings->check_gpus,
                           "Refuse weights that a GPU of this machine cannot hold"),
                {"sizes-to", settings->sizes_to, PathValue("FILE"),
                 "For the operator: write the sizes or the refusal there, and exit with 0"}},
      .run = [settings] { return Inspect(*settings); },
  };
}

}  // namespace rekindle
