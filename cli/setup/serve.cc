#include "cli/setup/serve.h"

#include <memory>
#include <optional>
#include <utility>

#include "agent/cost/startup_meter.h"
#include "agent/hub/hub.h"
#include "cli/setup/agent_setup.h"
#include "cli/setup/api_server.h"
#include "cli/setup/node.h"
#include "core/base/clock.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

// The most times that a model is loaded if its files keep changing during the load.
constexpr int kLoadAttempts = 3;

struct PreparedModel {
  ModelConfig config;
  TextFiles files;
  TextProcessor text;
  AgentSetup setup;
};

// Fetches and loads the model that the settings name.
class ModelLoader {
 public:
  ModelLoader(const ServeSettings& settings, const Hardware& hardware, StartupMeter& meter)
      : settings_(settings), hardware_(hardware), meter_(meter) {}

  StatusOr<PreparedModel> Run() {
    ASSIGN_OR_RETURN(overrides_, ReadTemplateOverrides(settings_.templates));
    const auto check = [this](const fs::path& folder) { return Plan(folder).status(); };
    ASSIGN_OR_RETURN(const fs::path folder,
                     ResolveModel(settings_.model, settings_.revision, check));
    for (int attempt = 1;; ++attempt) {
      StatusOr<PreparedModel> model = Load(folder);
      if (!absl::IsAborted(model.status()) || attempt == kLoadAttempts) return model;
      LogWarning("{}; loading it again", Message(model.status()));
    }
  }

 private:
  // Does all the preparation that needs no weights.
  StatusOr<PreparedModel> Plan(const fs::path& folder) {
    NoteProgress("reading the config and the tokenizer in " + folder.native());
    ASSIGN_OR_RETURN(ModelConfig config,
                     ReadModelConfig(folder, {settings_.kv_type, settings_.quantization}));
    ASSIGN_OR_RETURN(TextFiles files, ReadTextFiles(folder));
    for (const auto& [name, text] : overrides_) files[name] = text;
    StatusOr<TextProcessor> text = LoadTextProcessor(files);
    RETURN_IF_ERROR(WithContext(text.status(), folder.string()));
    ASSIGN_OR_RETURN(AgentSetup setup, PlanAgent(settings_, hardware_, config));
    meter_.SetCacheSizes(setup.options.cache.host_bytes, setup.options.cache.nvme_bytes);
    return PreparedModel{std::move(config), std::move(files), *std::move(text), std::move(setup)};
  }

  // The weights are opened before the other files are read, and are checked afterwards to be still
  // in place. So replacing the folder cannot pair one model's weights with another's config or
  // tokenizer.
  StatusOr<PreparedModel> Load(const fs::path& folder) {
    const StatusOr<StoredWeights> weights = OpenWeights(folder);
    // The errors of Plan() explain more than those of opening the weights, so they are reported
    // first.
    ASSIGN_OR_RETURN(PreparedModel model, Plan(folder));
    RETURN_IF_ERROR(weights.status());
    for (const auto& file : weights->files) RETURN_IF_ERROR(file->CheckNotReplaced());
    RETURN_IF_ERROR(
        LoadAgent(settings_, model.config, *weights, *model.text.tokenizer, model.setup));
    return model;
  }

  const ServeSettings& settings_;
  const Hardware& hardware_;
  StartupMeter& meter_;
  TextFiles overrides_;  // The files that flags supply in place of the model's own.
};

}  // namespace

// The quick checks come first, so that a mistake is reported before a long download or load.
Status Serve(const ServeSettings& settings) {
  const absl::Time start = MonotonicNow();
  std::optional<StallWatchdog> watch(std::in_place, settings.stall_timeout);
  const std::vector<std::string>& names = settings.served_model_names;
  const Metrics metrics(settings.pool, names.empty() ? settings.model : names[0]);
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiServer> api_server, ApiServer::Bind(settings));
  api_server->OpenMetrics(metrics);
  ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> cluster_port, BindClusterPort(settings));
  ASSIGN_OR_RETURN(const Hardware hardware, ChooseHardware(settings));
  StartupMeter meter(settings.prices, hardware.power, settings.node_share_file.value_or(""),
                     GpuSharesBeforeLoading(hardware), metrics, start);
  ASSIGN_OR_RETURN(PreparedModel model, ModelLoader(settings, hardware, meter).Run());
  watch.reset();

  const AgentOptions& options = model.setup.options;
  const ModelConfig& config = model.config;
  const ModelCard card{options.model_digest,     options.scheduling.context_tokens,
                       config.program.vocab,     config.end_tokens,
                       config.sampling_defaults, std::move(model.files)};
  return RunNode(settings, *api_server, cluster_port.get(), options, card, std::move(model.text),
                 metrics, [&meter] { meter.Stop(); });
}

}  // namespace rekindle
