#include "controller/kube/credentials.h"

#include <yaml-cpp/yaml.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "core/base/file.h"
#include "core/base/machine.h"

namespace rekindle::kube {
namespace {

namespace fs = std::filesystem;

StatusOr<std::string> ReadTrimmed(const fs::path& file) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(file));
  absl::StripAsciiWhitespace(&text);
  return text;
}

std::string Text(const YAML::Node& map, const std::string& key) {
  const YAML::Node value = map[key];
  return value && value.IsScalar() ? value.Scalar() : "";
}

// Returns the kubeconfig's entry called `name`. `kind` is "cluster", "context" or "user".
StatusOr<YAML::Node> Named(const YAML::Node& config, const std::string& kind,
                           const std::string& name) {
  for (const YAML::Node& entry : config[kind + "s"]) {
    if (Text(entry, "name") != name) continue;
    return entry[kind] && entry[kind].IsMap() ? entry[kind] : YAML::Node(YAML::NodeType::Map);
  }
  return InvalidArgument("there is no {} named \"{}\"", kind, name);
}

// Reads PEM text from the field `key`-data, or else from the file that the field `key` names.
StatusOr<std::string> Pem(const YAML::Node& map, const std::string& key, const fs::path& folder) {
  if (const std::string data = Text(map, key + "-data"); !data.empty()) {
    std::string pem;
    if (!absl::Base64Unescape(data, &pem)) return InvalidArgument("{}-data is not base64", key);
    return pem;
  }
  const std::string file = Text(map, key);
  return file.empty() ? std::string() : ReadFile(folder / file);
}

// Fails if `map` sets any of `keys`. Ignoring such a setting would connect as someone else, or fail
// with an error that hides the cause.
Status RefuseUnsupported(const YAML::Node& map, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!map[key] || map[key].IsNull()) continue;
    return Unimplemented(
        "\"{}\" is not supported; use a token or a client certificate, or point a kubeconfig at "
        "`kubectl proxy`",
        key);
  }
  return OkStatus();
}

StatusOr<Credentials> ParseKubeconfig(const YAML::Node& config, const fs::path& folder) {
  const std::string current = config.IsMap() ? Text(config, "current-context") : "";
  if (current.empty()) return InvalidArgument("there is no current-context");
  ASSIGN_OR_RETURN(const YAML::Node context, Named(config, "context", current));
  ASSIGN_OR_RETURN(const YAML::Node cluster, Named(config, "cluster", Text(context, "cluster")));
  const std::string user_name = Text(context, "user");
  ASSIGN_OR_RETURN(const YAML::Node user, user_name.empty() ? YAML::Node(YAML::NodeType::Map)
                                                            : Named(config, "user", user_name));
  RETURN_IF_ERROR(RefuseUnsupported(user, {"exec", "auth-provider", "username", "as"}));
  RETURN_IF_ERROR(RefuseUnsupported(cluster, {"proxy-url", "tls-server-name"}));

  Credentials credentials;
  std::string& server = credentials.server = Text(cluster, "server");
  if (!server.starts_with("https://") && !server.starts_with("http://")) {
    return InvalidArgument("the server \"{}\" is not an https:// or http:// URL", server);
  }
  while (server.ends_with('/')) server.pop_back();
  if (const std::string name = Text(context, "namespace"); !name.empty()) {
    credentials.default_namespace = name;
  }
  credentials.token = Text(user, "token");
  if (const std::string file = Text(user, "tokenFile"); !file.empty()) {
    credentials.token_file = folder / file;
  }
  RETURN_IF_ERROR(BearerToken(credentials).status());

  TlsClientOptions tls;
  tls.verify = Text(cluster, "insecure-skip-tls-verify") != "true";
  ASSIGN_OR_RETURN(tls.authorities_pem, Pem(cluster, "certificate-authority", folder));
  ASSIGN_OR_RETURN(tls.certificate_pem, Pem(user, "client-certificate", folder));
  ASSIGN_OR_RETURN(tls.key_pem, Pem(user, "client-key", folder));
  ASSIGN_OR_RETURN(credentials.tls, TlsClientConfig::Parse(tls));
  return credentials;
}

}  // namespace

StatusOr<Credentials> InClusterCredentials(const fs::path& account_folder) {
  const std::optional<std::string> host = EnvironmentVariable("KUBERNETES_SERVICE_HOST");
  if (!host) return FailedPrecondition("KUBERNETES_SERVICE_HOST is not set, so this is no pod");
  Credentials credentials;
  // cpprestsdk cannot connect to an IPv6 literal, so the service's name is used in place of one.
  credentials.server = fmt::format(
      "https://{}:{}", host->find(':') == std::string::npos ? *host : "kubernetes.default.svc",
      EnvironmentVariable("KUBERNETES_SERVICE_PORT").value_or("443"));
  credentials.token_file = account_folder / "token";
  RETURN_IF_ERROR(WithContext(BearerToken(credentials).status(), "the pod's service account"));
  ASSIGN_OR_RETURN(credentials.default_namespace, ReadTrimmed(account_folder / "namespace"));
  TlsClientOptions tls;
  ASSIGN_OR_RETURN(tls.authorities_pem, ReadFile(account_folder / "ca.crt"));
  ASSIGN_OR_RETURN(credentials.tls, TlsClientConfig::Parse(tls));
  return credentials;
}

StatusOr<Credentials> ReadKubeconfig(const fs::path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  try {
    StatusOr<Credentials> credentials = ParseKubeconfig(YAML::Load(text), file.parent_path());
    RETURN_IF_ERROR(WithContext(credentials.status(), file.native()));
    return credentials;
  } catch (const YAML::Exception& error) {
    return InvalidArgument("{}:{}: not a kubeconfig: {}", file.native(),
                           std::max(error.mark.line, 0) + 1, error.msg);
  }
}

StatusOr<Credentials> FindCredentials(const std::optional<fs::path>& kubeconfig) {
  if (kubeconfig) return ReadKubeconfig(*kubeconfig);
  if (const std::optional<std::string> file = EnvironmentVariable("KUBECONFIG")) {
    if (file->find(':') == std::string::npos) return ReadKubeconfig(*file);
    return Unimplemented("KUBECONFIG lists several files; name one with --kubeconfig");
  }
  if (EnvironmentVariable("KUBERNETES_SERVICE_HOST")) {
    return InClusterCredentials("/var/run/secrets/kubernetes.io/serviceaccount");
  }
  const fs::path usual = ExpandHome("~/.kube/config");
  if (ExistsOrIsSymlink(usual)) return ReadKubeconfig(usual);
  return FailedPrecondition("this is no pod, and there is no {}; give --kubeconfig",
                            usual.native());
}

StatusOr<std::string> BearerToken(const Credentials& credentials) {
  return credentials.token_file.empty() ? credentials.token : ReadTrimmed(credentials.token_file);
}

}  // namespace rekindle::kube
