#include "cli/serve.h"

#include <memory>
#include <utility>

#include "agent/hub/hub.h"
#include "cli/agent_setup.h"
#include "cli/front_door.h"
#include "cli/node.h"

namespace rekindle {

// What is quick to check comes first, so that a mistake shows before a long download or load.
Status Serve(const ServeSettings& settings) {
  const std::vector<std::string>& names = settings.served_model_names;
  const Metrics metrics(settings.pool, names.empty() ? settings.model : names[0]);
  ASSIGN_OR_RETURN(const std::unique_ptr<FrontDoor> door, FrontDoor::Bind(settings));
  door->OpenMetrics(metrics);
  ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> cluster_port, BindClusterPort(settings));
  ASSIGN_OR_RETURN(const auto folder, ResolveModel(settings.model, settings.revision));
  ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(folder));
  config.shape.kv_type = settings.kv_type;
  ASSIGN_OR_RETURN(TextFiles files, ReadTextFiles(folder));
  StatusOr<ModelText> text = LoadModelText(files);
  RETURN_IF_ERROR(WithContext(text.status(), folder.string()));
  ASSIGN_OR_RETURN(const AgentSetup setup, SetUpAgent(settings, folder, config, *text->tokenizer));
  const ModelCard card{setup.options.model_digest, setup.options.scheduling.context_tokens,
                       config.shape.vocab,         config.end_tokens,
                       config.sampling_defaults,   std::move(files)};

  return RunNode(settings, *door, cluster_port.get(), setup.options, card, *std::move(text),
                 metrics, [] {});
}

}  // namespace rekindle
