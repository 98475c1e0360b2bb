// Turns settings into an agent's options, filling in what depends on the model and the machine.
#pragma once

#include <optional>

#include "agent/agent.h"
#include "cli/setup/devices.h"
#include "cli/setup/serve_settings.h"
#include "core/base/status.h"
#include "engine/models/model_config.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

struct AgentSetup {
  Devices devices;  // The devices must outlive the agent.
  AgentOptions options;
};

// Returns the context that an engine serves, given the value of --max-model-len.
StatusOr<int> ContextTokens(std::optional<int> max_model_len, const ModelConfig& config);

// Checks the settings against the model's config and the machine, opens the devices, and sizes the
// caches. It needs no weights.
StatusOr<AgentSetup> PlanAgent(const ServeSettings& settings, const Hardware& hardware,
                               const ModelConfig& config);

// Completes what PlanAgent() returned: loads the weights, computes their digest, and logs the sizes
// of the caches. Returns kAborted if a weights file changed while it was being read.
Status LoadAgent(const ServeSettings& settings, const ModelConfig& config,
                 const StoredWeights& weights, const Tokenizer& tokenizer, AgentSetup& setup);

}  // namespace rekindle
