#include <iostream>
#include <memory>

#include "agent/hub/hub.h"
#include "cli/commands/commands.h"
#include "cli/flags/model_flags.h"
#include "cli/setup/devices.h"
#include "core/base/machine.h"
#include "engine/cuda/loader.h"
#include "engine/models/model_config.h"
#include "tools/doctor/doctor.h"

namespace rekindle {
namespace {

struct DoctorSettings {
  std::string model;
  std::string revision = "main";
  DeviceChoice device = DeviceChoice::kAuto;
  std::optional<int> threads;
  doctor::Options options;
};

Status Doctor(const DoctorSettings& settings) {
  doctor::Options options = settings.options;
  if (options.measures != doctor::Measures::kAll &&
      (options.profile || !options.references.empty() || !settings.model.empty())) {
    return InvalidArgument(
        "--measure {} times no model, so it takes no MODEL, --compare or --profile",
        options.measures == doctor::Measures::kProducts ? "products" : "attention");
  }
  options.threads = settings.threads.value_or(UsableCores());
  ASSIGN_OR_RETURN(options.gpus, ChooseGpus(settings.device));
  if (options.gpus.empty() && settings.device == DeviceChoice::kAuto) {
    // ChooseGpus() has already logged any other reason for not using a GPU.
    if (const Status reason = ListGpus().status(); absl::IsNotFound(reason)) {
      std::cout << "No GPU: " << Message(reason) << "\n\n";
    }
  }
  if (!settings.model.empty()) {
    const auto check = [&](const std::filesystem::path& folder) {
      return ReadModelConfig(folder, {options.kv_type, options.quantization}).status();
    };
    ASSIGN_OR_RETURN(options.model, ResolveModel(settings.model, settings.revision, check));
  }
  if (options.nvme_dirs.empty()) {
    const StatusOr<std::filesystem::path> cache = UserCacheFolder();
    if (!cache.ok()) return FailedPrecondition("{}, or give --nvme-dir", Message(cache.status()));
    options.nvme_dirs = {*cache / "rekindle"};
  }
  return doctor::RunDoctor(options, std::cout);
}

}  // namespace

Command DoctorCommand() {
  const auto settings = std::make_shared<DoctorSettings>();
  doctor::Options& options = settings->options;
  Flag model = ModelArgument(settings->model);
  model.default_text = "random weights";
  return {
      .name = "doctor",
      .summary = "Check the kernels against a reference, and measure this machine",
      .argument = model,
      .flags = {RevisionFlag(settings->revision),
                DeviceFlag(settings->device),
                {"threads", settings->threads, IntegerValue(1, 4096), "CPU threads"},
                {"kv-type", options.kv_type, KvTypeValue(), "The KV to check and measure with"},
                QuantizationFlag(options.quantization),
                {"nvme-dir", options.nvme_dirs, PathValue("DIR"),
                 "A folder whose disk to measure; repeatable [~/.cache/rekindle]"},
                {"compare", options.references, PathValue("PATH"),
                 "Step times to compare with: a CSV file or a folder of them; repeatable"},
                {"compare-products", options.product_references, PathValue("PATH"),
                 "Products and experts to time and compare: a CSV file or a folder; repeatable"},
                {"compare-attention", options.attention_references, PathValue("PATH"),
                 "The same for attention and the gated delta rule; repeatable"},
                {"measure", options.measures,
                 ChoiceValue<doctor::Measures>({{"all", doctor::Measures::kAll},
                                                {"products", doctor::Measures::kProducts},
                                                {"attention", doctor::Measures::kAttention}}),
                 "What to measure after the kernels have been checked"},
                {"profile", options.profile, PathValue("FILE"),
                 "Write a hardware profile for rekindle simulate"},
                {"shapes", options.small, ChoiceValue<bool>({{"full", false}, {"small", true}}),
                 "The sizes to measure; small takes seconds, but its figures mean nothing"}},
      .run = [settings] { return Doctor(*settings); },
  };
}

}  // namespace rekindle
