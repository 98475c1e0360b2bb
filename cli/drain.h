#pragma once

#include "absl/time/time.h"
#include "agent/agent.h"
#include "cli/front_door.h"
#include "cli/serve.h"

namespace rekindle {

// Failing the requests a little before their connections close lets clients learn why.
inline constexpr absl::Duration kLastWords = absl::Seconds(2);

// Ends or hands over the agent's streams and saves its cache, within `--drain-timeout`.
void Drain(const ServeSettings& settings, FrontDoor& door, Agent& agent);

}  // namespace rekindle
