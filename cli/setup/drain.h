#pragma once

#include "agent/agent.h"
#include "cli/setup/api_server.h"
#include "cli/setup/serve_settings.h"

namespace rekindle {

// Ends or hands over the agent's streams and saves its cache, within `--drain-timeout`.
void Drain(const ServeSettings& settings, ApiServer& api_server, Agent& agent);

}  // namespace rekindle
