#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/flags/api_flags.h"
#include "cli/flags/kubernetes_flags.h"
#include "core/base/status.h"

namespace rekindle {

// The settings of `rekindle controller`. Their flags' help texts describe them.
struct ControllerSettings : ApiSettings {
  std::vector<std::string> agents;  // The URLs of the agents' cluster ports.
  absl::Duration agent_timeout = absl::Seconds(5);
  absl::Duration engine_wait = absl::Seconds(30);
  KubernetesSettings kubernetes;
};

// Runs a controller until a stop signal arrives.
Status RunController(const ControllerSettings& settings);

}  // namespace rekindle
