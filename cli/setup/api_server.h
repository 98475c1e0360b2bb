#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags/api_flags.h"
#include "cli/setup/key_files.h"
#include "cli/setup/watched_secret.h"
#include "core/base/event_loop.h"
#include "frontend/openai/openai_api.h"
#include "net/server/http_server.h"
#include "net/tls/tls_session.h"

namespace rekindle {

// At shutdown, unfinished requests are failed this long before their connections close, so that
// clients get an error that says why.
inline constexpr absl::Duration kErrorDeliveryTime = absl::Seconds(2);

bool IsLoopback(const std::string& host);

// Secrets that do not come from files. Either function may be null, and the corresponding flag
// takes precedence over it. Each returns the secret's present text: a token, or two on separate
// lines. Nothing is accepted in its place until it has returned one. They are called from
// ApiServer::Open() until Close(), on any thread.
struct SecretSources {
  std::function<std::string()> api_key = nullptr;  // The default tenant's.
  std::function<std::string()> metrics_token = nullptr;
};

// A process's API and metrics ports, and its secrets, which are read again when they change.
class ApiServer {
 public:
  using TenantSink = std::function<void(const std::set<std::string>&)>;

  // Reads the secrets and takes the ports. Clients wait until Open(). Refuses an address other than
  // loopback if the API would need no key, unless the settings ask for that.
  static StatusOr<std::unique_ptr<ApiServer>> Bind(const ApiSettings& settings,
                                                   const SecretSources& sources = {});

  // Thread-safe. Without a cluster token, the first is empty and the second accepts anything.
  std::string ClusterTokenToSend() const;
  bool AcceptsClusterToken(std::string_view token) const;
  // Thread-safe. With this, the cluster port lets in only those who have the token.
  std::shared_ptr<const TlsIdentity> ClusterIdentity();

  // Starts answering on the metrics port, if there is one, so that the cost of a long start is
  // scraped. The probes there fail until Open(). `metrics` must outlive this object.
  void OpenMetrics(const Metrics& metrics);

  // Both references must last until Close(). `tenants` is called now and whenever the keys change,
  // on any thread.
  void Open(ModelCatalog& catalog, const Metrics& metrics, ApiOptions options, TenantSink tenants);
  std::string api_url() const { return api_port_->url(); }

  // Stops listening for the API, and waits up to `grace` for its requests. Metrics go on.
  void StopApi(absl::Duration grace) { api_port_->Stop(grace); }
  void Close();

 private:
  Status ReadSecrets(const SecretSources& sources);
  Status CheckExposure() const;
  // Null if the API is open.
  std::shared_ptr<const ApiKeys> CurrentKeys() const;
  MetricsAccess AccessToMetrics() const;
  void PollSecrets();
  void Refresh();

  ApiSettings settings_;
  // Each of these is null if that secret is not configured.
  WatchedSecret<ApiKeys>::Ptr keys_;
  WatchedSecret<BearerTokens>::Ptr cluster_token_;
  WatchedSecret<BearerTokens>::Ptr metrics_token_;
  WatchedSecret<TlsIdentity>::Ptr identity_;
  std::mutex cluster_identity_mutex_;  // Guards the next two.
  std::vector<std::string> cluster_identity_tokens_;
  std::shared_ptr<const TlsIdentity> cluster_identity_;
  std::shared_ptr<RequestLog> log_;
  ReadinessCheck ready_;  // This and `alive_` are set before `is_open_`, and read only after it.
  ReadinessCheck alive_;
  std::atomic<bool> is_open_ = false;
  TenantSink tenants_;
  std::shared_ptr<const ApiKeys> announced_keys_;  // Those whose tenants `tenants_` has been given.
  std::unique_ptr<OpenAiApi> api_;
  std::unique_ptr<MonitoringHandler> monitoring_;
  std::unique_ptr<HttpServer> api_port_;
  std::unique_ptr<HttpServer> metrics_port_;  // Null if /metrics is on the API's port.
  EventLoop refresh_loop_{"upkeep"};
};

}  // namespace rekindle
