#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "cli/api_settings.h"
#include "cli/key_files.h"
#include "cli/watched_files.h"
#include "core/event_loop.h"
#include "frontend/openai/api.h"
#include "net/http_server.h"
#include "net/tls.h"

namespace rekindle {

bool IsLoopback(const std::string& host);

// A process's API and metrics ports, and its secrets, which are read again when they change.
class FrontDoor {
 public:
  using TenantSink = std::function<void(const std::set<std::string>&)>;

  // Reads the secrets and takes the ports. Clients wait until Open().
  static StatusOr<std::unique_ptr<FrontDoor>> Bind(const ApiSettings& settings);

  // Thread-safe. Without a cluster token, the first is empty and the second accepts anything.
  std::string ClusterTokenToSend() const;
  bool AcceptsClusterToken(std::string_view token) const;
  // Makes the cluster token the API's key, if there is a token and there are no keys.
  void GuardApiWithClusterToken() { token_is_key_ = true; }

  // Starts answering on the metrics port, if there is one, so that the cost of a long start is
  // scraped. The probes there fail until Open(). `metrics` must outlive this object.
  void OpenMetrics(const Metrics& metrics);

  // All three references must last until Close(). `tenants` is called now and then, on any thread.
  void Open(Catalog& catalog, const Metrics& metrics, ApiOptions options, TenantSink tenants);
  std::string api_url() const { return api_server_->url(); }

  // Stops listening for the API, and waits up to `grace` for its requests. Metrics go on.
  void StopApi(absl::Duration grace) { api_server_->Stop(grace); }
  void Close();

 private:
  Status ReadSecrets(const ApiSettings& settings);
  void Upkeep();

  ApiSettings settings_;
  std::shared_ptr<WatchedFiles<ApiKeys>> keys_;
  std::shared_ptr<WatchedFiles<ClusterToken>> token_;
  std::shared_ptr<WatchedFiles<TlsIdentity>> identity_;
  std::shared_ptr<RequestLog> log_;
  bool token_is_key_ = false;
  ReadinessCheck ready_;  // This and `alive_` are set before `is_open_`, and read only after it.
  ReadinessCheck alive_;
  std::atomic<bool> is_open_ = false;
  TenantSink tenants_;
  std::unique_ptr<OpenAiApi> api_;
  std::unique_ptr<MonitoringHandler> monitoring_;
  std::unique_ptr<HttpServer> api_server_;
  std::unique_ptr<HttpServer> metrics_server_;  // Null if /metrics is on the API's port.
  EventLoop upkeep_{"upkeep"};
};

}  // namespace rekindle
