#include "cli/setup/kubernetes.h"

#include <algorithm>

#include "controller/operator/operator.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

// These go into label selectors, where other characters have a meaning.
FlagType<std::string> NameValue(size_t max_size) {
  FlagType<std::string> type = TextValue("NAME");
  type.parse = [max_size](const std::string& text) -> StatusOr<std::string> {
    if (!text.empty() && text.size() <= max_size &&
        text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string::npos) {
      return text;
    }
    return InvalidArgument("\"{}\" is not a name of up to {} small letters, digits and dashes",
                           text, max_size);
  };
  return type;
}

FlagType<std::string> LabelValue() {
  FlagType<std::string> type = TextValue("KEY=VALUE");
  type.parse = [](const std::string& text) -> StatusOr<std::string> {
    if (text.find('=') != std::string::npos && !text.starts_with('=')) return text;
    return InvalidArgument("\"{}\" is not a label such as team=search", text);
  };
  return type;
}

Release Describe(const KubernetesSettings& settings, const std::string& default_space,
                 bool needs_api_key) {
  Release release;
  release.name = settings.release;
  release.prefix = settings.name_prefix.value_or(release.name);
  for (const std::string& label : settings.labels) {
    const size_t equals = label.find('=');
    release.labels[label.substr(0, equals)] = label.substr(equals + 1);
  }
  release.ns = settings.ns.value_or(default_space);
  release.namespaces = {release.ns};
  for (const std::string& ns : settings.watch_spaces) {
    if (std::ranges::count(release.namespaces, ns) == 0) release.namespaces.push_back(ns);
  }
  const auto token = [&](const std::optional<std::string>& given, const char* suffix) {
    return SecretEntry{given.value_or(release.prefix + suffix), "token", /*generated=*/!given};
  };
  release.cluster_token = token(settings.token_secret, "-cluster-token");
  release.metrics_token = token(settings.metrics_token_secret, "-metrics-token");
  if (needs_api_key) release.api_key = {release.prefix + "-api-key", "key", /*generated=*/true};
  release.checks_crd = settings.check_crd;
  release.image = settings.agent_image;
  release.pull_policy = settings.agent_pull_policy.value_or("");
  release.pull_secrets = settings.agent_pull_secrets;
  return release;
}

}  // namespace

std::vector<Flag> KubernetesFlags(KubernetesSettings& to) {
  const auto policies = ChoiceValue<std::string>(
      {{"Always", "Always"}, {"IfNotPresent", "IfNotPresent"}, {"Never", "Never"}});
  return {
      SwitchFlag("kubernetes", to.enabled, "Runs the agents of ModelPools, and routes to them"),
      {"kubeconfig", to.kubeconfig, PathValue("FILE"),
       "How to reach the API server [KUBECONFIG, the pod's account, ~/.kube/config]"},
      {"namespace", to.ns, NameValue(63), "The controller's own [the credentials']"},
      {"watch-namespace", to.watch_spaces, NameValue(63), "Another one with pools; repeatable"},
      {"release", to.release, NameValue(53), "The instance label of its agents"},
      {"name-prefix", to.name_prefix, NameValue(53),
       "Begins the names of its Deployment, Lease and Secrets [the release]"},
      {"common-label", to.labels, LabelValue(), "A label for what it creates; repeatable"},
      {"cluster-token-secret", to.token_secret, NameValue(253),
       "A Secret with the entry \"token\" [one that the controller makes]"},
      {"metrics-token-secret", to.metrics_token_secret, NameValue(253),
       "The same, for the token that shows each tenant's metrics"},
      SwitchFlag("check-crd", to.check_crd, "Reports a CRD that is older than this program"),
      {"agent-image", to.agent_image, TextValue("IMAGE"), "For pools that name none"},
      {"agent-pull-policy", to.agent_pull_policy, policies, "The agents' imagePullPolicy"},
      {"agent-pull-secret", to.agent_pull_secrets, NameValue(253),
       "One of the agents' imagePullSecrets; repeatable"},
  };
}

StatusOr<std::unique_ptr<Operator>> ConnectToKubernetes(const KubernetesSettings& settings,
                                                        bool needs_api_key) {
  if (!settings.enabled) {
    if (settings == KubernetesSettings()) return nullptr;
    return InvalidArgument("a flag for Kubernetes is given, but --kubernetes is not");
  }
  ASSIGN_OR_RETURN(kube::Credentials credentials, kube::FindCredentials(settings.kubeconfig));
  Release release = Describe(settings, credentials.default_namespace, needs_api_key);
  LogInfo("reading the pools of {} from {}", release.ns, credentials.server);
  return Operator::Connect(std::move(credentials), std::move(release));
}

}  // namespace rekindle
