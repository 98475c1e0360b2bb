#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/flags/api_flags.h"
#include "cli/flags/kubernetes_flags.h"
#include "core/base/status.h"

namespace rekindle {

// What flags and the config file say; docs/configuration.md describes each.
struct ControllerSettings : ApiSettings {
  std::vector<std::string> agents;  // URLs.
  absl::Duration agent_timeout = absl::Seconds(5);
  absl::Duration engine_wait = absl::Seconds(30);
  KubernetesSettings kubernetes;
};

// Runs a controller until it is told to stop.
Status RunController(const ControllerSettings& settings);

}  // namespace rekindle
