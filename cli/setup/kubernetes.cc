#include "cli/setup/kubernetes.h"

#include <algorithm>

#include "controller/operator/operator.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

Release ReleaseFrom(const KubernetesSettings& settings, const std::string& default_namespace,
                    bool needs_api_key) {
  Release release;
  release.name = settings.release;
  release.prefix = settings.name_prefix.value_or(release.name);
  for (const std::string& label : settings.labels) {
    const size_t equals = label.find('=');
    release.labels[label.substr(0, equals)] = label.substr(equals + 1);
  }
  release.ns = settings.ns.value_or(default_namespace);
  release.namespaces = {release.ns};
  for (const std::string& ns : settings.watch_namespaces) {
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

StatusOr<std::unique_ptr<Operator>> ConnectToKubernetes(const KubernetesSettings& settings,
                                                        bool needs_api_key) {
  if (!settings.enabled) {
    if (settings == KubernetesSettings()) return nullptr;
    return InvalidArgument("a flag for Kubernetes is given, but --kubernetes is not");
  }
  ASSIGN_OR_RETURN(kube::Credentials credentials, kube::FindCredentials(settings.kubeconfig));
  Release release = ReleaseFrom(settings, credentials.default_namespace, needs_api_key);
  LogInfo("reading the pools of {} from {}", release.ns, credentials.server);
  return Operator::Connect(std::move(credentials), std::move(release));
}

}  // namespace rekindle
