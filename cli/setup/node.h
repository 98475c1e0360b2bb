// Runs the parts of `rekindle serve` and `rekindle agent` once the model has been loaded.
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

// Binds the port for controllers and peers. Returns null unless this is an agent of a cluster.
StatusOr<std::unique_ptr<HttpServer>> BindClusterPort(const ServeSettings& settings);

// Starts an agent and serves it on its ports. Returns once a stop signal has arrived and the agent
// has drained. It calls `on_started` as soon as the agent counts its own cost in `metrics`.
Status RunNode(const ServeSettings& settings, ApiServer& api_server, HttpServer* cluster_port,
               const AgentOptions& options, const ModelCard& card, TextProcessor text,
               const Metrics& metrics, const std::function<void()>& on_started);

}  // namespace rekindle
