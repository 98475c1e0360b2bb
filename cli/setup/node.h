#pragma once

#include <functional>
#include <memory>

#include "agent/agent.h"
#include "cli/setup/api_server.h"
#include "cli/setup/serve_settings.h"
#include "core/model_card.h"
#include "frontend/conversation/served_model.h"
#include "net/server/http_server.h"

namespace rekindle {

// Returns null unless this is an agent of a cluster.
StatusOr<std::unique_ptr<HttpServer>> BindClusterPort(const ServeSettings& settings);

// Starts an agent behind its ports, and returns once it has been told to stop and has drained.
// It calls `on_started` when the agent has begun to count its own cost in `metrics`.
Status RunNode(const ServeSettings& settings, ApiServer& api_server, HttpServer* cluster_port,
               const AgentOptions& options, const ModelCard& card, TextProcessor text,
               const Metrics& metrics, const std::function<void()>& on_started);

}  // namespace rekindle
