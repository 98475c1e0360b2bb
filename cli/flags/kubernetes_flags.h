#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flag.h"

namespace rekindle {

// The settings of `rekindle controller --kubernetes`. Their flags' help texts describe them.
struct KubernetesSettings {
  bool enabled = false;
  std::optional<std::filesystem::path> kubeconfig;
  std::optional<std::string> ns;
  std::vector<std::string> watch_namespaces;
  std::string release = "rekindle";
  std::optional<std::string> name_prefix;
  std::vector<std::string> labels;  // Each has the form KEY=VALUE.
  std::optional<std::string> token_secret;
  std::optional<std::string> metrics_token_secret;
  bool check_crd = false;
  std::string agent_image = "localhost/rekindle:dev";
  std::optional<std::string> agent_pull_policy;
  std::vector<std::string> agent_pull_secrets;

  friend bool operator==(const KubernetesSettings&, const KubernetesSettings&) = default;
};

std::vector<Flag> KubernetesFlags(KubernetesSettings& to);

}  // namespace rekindle
