#pragma once

#include "absl/time/time.h"
#include "agent/agent.h"
#include "cli/setup/api_server.h"
#include "cli/setup/serve.h"

namespace rekindle {

// Failing the requests a little before their connections close lets clients learn why.
inline constexpr absl::Duration kErrorDeliveryTime = absl::Seconds(2);

// Ends or hands over the agent's streams and saves its cache, within `--drain-timeout`.
void Drain(const ServeSettings& settings, ApiServer& door, Agent& agent);

}  // namespace rekindle
