#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "net/tls/tls_client_config.h"

namespace rekindle::kube {

// Says where the API server is, and how to authenticate to it.
struct Credentials {
  std::string server;  // The URL has no final slash.
  std::string default_namespace = "default";
  std::shared_ptr<const TlsClientConfig> tls;
  std::string token;
  // If this is set, the file is read for each request, since tokens rotate.
  std::filesystem::path token_file;
};

// Returns a pod's credentials, from its environment and the folder of its service account.
StatusOr<Credentials> InClusterCredentials(const std::filesystem::path& account_folder);

// Returns the credentials of the file's current context.
StatusOr<Credentials> ReadKubeconfig(const std::filesystem::path& file);

// Uses the first of these that exists: `kubeconfig`, the file that KUBECONFIG names, the pod's
// service account, and ~/.kube/config.
StatusOr<Credentials> FindCredentials(const std::optional<std::filesystem::path>& kubeconfig);

// Returns an empty string if the credentials have no token.
StatusOr<std::string> BearerToken(const Credentials& credentials);

}  // namespace rekindle::kube
