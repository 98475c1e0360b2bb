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

// Supplies secrets that do not come from files, such as Kubernetes Secrets. Either function may be
// null, and the corresponding flag takes precedence over it. Each returns the secret's present
// text: one token, or two on separate lines. Until it has returned a token, every token is
// rejected. The functions are called on any thread, from ApiServer::Open() until Close().
struct SecretSources {
  std::function<std::string()> api_key = nullptr;  // The API key of the default tenant.
  std::function<std::string()> metrics_token = nullptr;
};

// Runs a process's API port and metrics port. It also owns the process's secrets (API keys, tokens
// and the TLS certificate), and reloads them when they change. One thread calls Bind(),
// OpenMetrics(), Open(), StopApi() and Close(), in that order.
class ApiServer {
 public:
  using TenantSink = std::function<void(const std::set<std::string>&)>;

  // Reads the secrets and binds the ports. Clients that connect wait until Open(). It refuses to
  // serve an API without keys on an address other than loopback, unless --open-api was given.
  static StatusOr<std::unique_ptr<ApiServer>> Bind(const ApiSettings& settings,
                                                   const SecretSources& sources = {});

  // These are thread-safe. If no cluster token is configured, the token to send is empty and every
  // token is accepted.
  std::string ClusterTokenToSend() const;
  bool AcceptsClusterToken(std::string_view token) const;
  // Returns the TLS identity for the cluster port, which admits only peers that have the cluster
  // token. Thread-safe.
  std::shared_ptr<const TlsIdentity> ClusterIdentity();

  // Starts serving the metrics port, if there is one, so that the cost of a long start-up can be
  // scraped. Its health probes fail until Open(). `metrics` must outlive this object.
  void OpenMetrics(const Metrics& metrics);

  // Starts serving the API. `catalog` and `metrics` must stay valid until Close(). If there are API
  // keys, `tenants` is called with their tenants now and whenever the keys change, on any thread.
  void Open(ModelCatalog& catalog, const Metrics& metrics, ApiOptions options, TenantSink tenants);
  std::string api_url() const { return api_port_->url(); }

  // Stops accepting API connections, and waits up to `grace` for the requests in progress. The
  // metrics port keeps serving.
  void StopApi(absl::Duration grace) { api_port_->Stop(grace); }
  void Close();

 private:
  Status ReadSecrets(const SecretSources& sources);
  Status CheckExposure() const;
  // Returns null if the API needs no key.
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
  std::mutex cluster_identity_mutex_;  // It guards the next two members.
  std::vector<std::string> cluster_identity_tokens_;
  std::shared_ptr<const TlsIdentity> cluster_identity_;
  std::shared_ptr<RequestLog> log_;
  // `ready_` and `alive_` are written before `is_open_` is set, and read only afterwards.
  ReadinessCheck ready_;
  ReadinessCheck alive_;
  std::atomic<bool> is_open_ = false;
  TenantSink tenants_;
  // The keys whose tenants were last passed to `tenants_`.
  std::shared_ptr<const ApiKeys> announced_keys_;
  std::unique_ptr<OpenAiApi> api_;
  std::unique_ptr<MonitoringHandler> monitoring_;
  std::unique_ptr<HttpServer> api_port_;
  std::unique_ptr<HttpServer> metrics_port_;  // It is null if /metrics is served on the API's port.
  EventLoop refresh_loop_{"upkeep"};
};

}  // namespace rekindle
