#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "net/tls/tls_client_config.h"

namespace rekindle::kube {

// Where the API server is, and who we are to it.
struct Credentials {
  std::string server;  // A URL without a final slash.
  std::string default_namespace = "default";
  std::shared_ptr<const TlsClientConfig> tls;
  std::string token;
  std::filesystem::path token_file;  // If set, it is read for each request, since tokens rotate.
};

// A pod's, from its environment and the folder of its service account.
StatusOr<Credentials> InClusterCredentials(const std::filesystem::path& account_folder);

// Those of the file's current context.
StatusOr<Credentials> ReadKubeconfig(const std::filesystem::path& file);

// From the first there is of `kubeconfig`, the file in KUBECONFIG, the pod and ~/.kube/config.
StatusOr<Credentials> FindCredentials(const std::optional<std::filesystem::path>& kubeconfig);

// Empty if there is none.
StatusOr<std::string> BearerToken(const Credentials& credentials);

}  // namespace rekindle::kube
