#pragma once

#include "agent/agent.h"
#include "cli/setup/api_server.h"
#include "cli/setup/serve_settings.h"

namespace rekindle {

// Shuts an agent down gracefully, within `--drain-timeout`. It lets the agent's streams finish or
// hands them over to other agents, and then saves the cache.
void Drain(const ServeSettings& settings, ApiServer& api_server, Agent& agent);

}  // namespace rekindle
