#include "cli/flags/kubernetes_flags.h"

namespace rekindle {
namespace {

// Accepts a Kubernetes name. Names go into label selectors, where other characters have a meaning.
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

}  // namespace

std::vector<Flag> KubernetesFlags(KubernetesSettings& to) {
  const auto policies = ChoiceValue<std::string>(
      {{"Always", "Always"}, {"IfNotPresent", "IfNotPresent"}, {"Never", "Never"}});
  return {
      SwitchFlag("kubernetes", to.enabled, "Runs the agents of ModelPools, and routes to them"),
      {"kubeconfig", to.kubeconfig, PathValue("FILE"),
       "How to reach the API server [KUBECONFIG, the pod's account, ~/.kube/config]"},
      {"namespace", to.ns, NameValue(63), "The controller's namespace [that of its credentials]"},
      {"watch-namespace", to.watch_namespaces, NameValue(63),
       "Another namespace whose pools it runs; repeatable"},
      {"release", to.release, NameValue(53), "The instance label of its agents"},
      {"name-prefix", to.name_prefix, NameValue(53),
       "Begins the names of its Deployment, Lease and Secrets [the release]"},
      {"common-label", to.labels, LabelValue(), "A label for what it creates; repeatable"},
      {"cluster-token-secret", to.token_secret, NameValue(253),
       "A Secret with the entry \"token\" [one that the controller makes]"},
      {"metrics-token-secret", to.metrics_token_secret, NameValue(253),
       "A Secret whose entry \"token\" shows each tenant's metrics [one that the controller "
       "makes]"},
      SwitchFlag("check-crd", to.check_crd, "Reports a CRD that is older than this program"),
      {"agent-image", to.agent_image, TextValue("IMAGE"),
       "The agents' image, for pools that name none"},
      {"agent-pull-policy", to.agent_pull_policy, policies, "The agents' imagePullPolicy"},
      {"agent-pull-secret", to.agent_pull_secrets, NameValue(253),
       "One of the agents' imagePullSecrets; repeatable"},
  };
}

}  // namespace rekindle
