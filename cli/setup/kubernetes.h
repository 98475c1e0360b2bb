// The flags and wiring of `rekindle controller --kubernetes`.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flag.h"
#include "core/base/status.h"

namespace rekindle {

class Operator;

// docs/configuration.md describes each.
struct KubernetesSettings {
  bool enabled = false;
  std::optional<std::filesystem::path> kubeconfig;
  std::optional<std::string> ns;
  std::vector<std::string> watch_spaces;
  std::string release = "rekindle";
  std::optional<std::string> name_prefix;
  std::vector<std::string> labels;  // Each is KEY=VALUE.
  std::optional<std::string> token_secret;
  std::optional<std::string> metrics_token_secret;
  bool check_crd = false;
  std::string agent_image = "localhost/rekindle:dev";
  std::optional<std::string> agent_pull_policy;
  std::vector<std::string> agent_pull_secrets;

  friend bool operator==(const KubernetesSettings&, const KubernetesSettings&) = default;
};

std::vector<Flag> KubernetesFlags(KubernetesSettings& to);

// Null without --kubernetes. Blocks until the cluster has been read. With `needs_api_key`, the
// operator keeps a Secret with a key for the API, and generates it if it is missing.
StatusOr<std::unique_ptr<Operator>> ConnectToKubernetes(const KubernetesSettings& settings,
                                                        bool needs_api_key);

}  // namespace rekindle
