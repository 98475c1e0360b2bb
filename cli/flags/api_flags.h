#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/flags/flag.h"
#include "frontend/json/request_limits.h"
#include "net/server/http_server.h"

namespace rekindle {

// The settings of every command that serves the API. Their flags' help texts describe them.
struct ApiSettings {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 picks any free port.
  // If this is empty, /metrics is served on `port`. 0 picks any free port.
  std::optional<int> metrics_port;
  absl::Duration drain_timeout = absl::Seconds(30);
  std::filesystem::path request_log = "-";
  ServerLimits server_limits;
  RequestLimits request_limits;

  std::optional<std::filesystem::path> api_keys;
  bool open_api = false;
  std::optional<std::filesystem::path> metrics_token_file;
  std::optional<std::filesystem::path> tls_cert;
  std::optional<std::filesystem::path> tls_key;
  std::optional<std::filesystem::path> cluster_token_file;
  // The command sets this, and not a flag. An agent that has no `api_keys` accepts the cluster
  // token as its API key.
  bool is_agent = false;
};

// Returns the flags for all of the settings except the cluster token, which `serve` does not take.
std::vector<Flag> ApiFlags(ApiSettings& to);
Flag ClusterTokenFlag(ApiSettings& to);

}  // namespace rekindle
