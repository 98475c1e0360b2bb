#include "cli/setup/api_server.h"

#include <arpa/inet.h>

#include <algorithm>
#include <utility>

#include "cli/setup/signals.h"
#include "core/base/background_log.h"
#include "core/base/log.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

constexpr absl::Duration kRefreshInterval = absl::Milliseconds(500);
// The limits on the total size of all request bodies are raised to fit at least this many bodies of
// the largest size. kBodiesArriving applies to bodies that are being received, and kBodiesPending
// to those that wait to be parsed.
constexpr size_t kBodiesArriving = 4;
constexpr size_t kBodiesPending = 8;
constexpr size_t kShortestSafeToken = 16;
constexpr const char* kApiKeyName = "the API key";
constexpr const char* kMetricsTokenName = "the metrics token";

ServerLimits ApiPortLimits(ServerLimits limits) {
  limits.max_upload_bytes =
      std::max(limits.max_upload_bytes, kBodiesArriving * limits.max_body_bytes);
  return limits;
}

// The metrics port accepts only tiny bodies, because none of its routes takes one.
ServerLimits MetricsPortLimits(const ServerLimits& api) {
  return {.max_connections = 256, .max_header_bytes = api.max_header_bytes, .max_body_bytes = kKiB};
}

StatusOr<ApiKeys> ParseApiKey(const std::string& text) {
  ASSIGN_OR_RETURN(BearerTokens tokens, ParseBearerTokens(kApiKeyName, text));
  return std::move(tokens.as_keys);
}

StatusOr<WatchedSecret<BearerTokens>::Ptr> WatchTokens(const std::filesystem::path& file) {
  return WatchedSecret<BearerTokens>::FromFiles({file}, [file] { return ReadBearerTokens(file); });
}

}  // namespace

bool IsLoopback(const std::string& host) {
  if (in_addr address{}; inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "::1" || host == "[::1]";
}

StatusOr<std::unique_ptr<ApiServer>> ApiServer::Bind(const ApiSettings& settings,
                                                     const SecretSources& sources) {
  auto server = std::make_unique<ApiServer>();
  server->settings_ = settings;
  RETURN_IF_ERROR(server->ReadSecrets(sources));
  RETURN_IF_ERROR(server->CheckExposure());
  ASSIGN_OR_RETURN(server->log_,
                   RequestLog::Open(settings.request_log == "-" ? "" : settings.request_log));
  OnReopenSignal([weak = std::weak_ptr(server->log_)] {
    if (const auto log = weak.lock()) log->Reopen();
  });
  ASSIGN_OR_RETURN(server->api_port_, HttpServer::Bind(settings.host, settings.port,
                                                       ApiPortLimits(settings.server_limits)));
  if (const auto identity = server->identity_) {
    server->api_port_->UseTls([identity] { return identity->Current(); });
  }
  if (settings.metrics_port) {
    ASSIGN_OR_RETURN(server->metrics_port_,
                     HttpServer::Bind(settings.host, *settings.metrics_port,
                                      MetricsPortLimits(settings.server_limits)));
  }
  return server;
}

Status ApiServer::ReadSecrets(const SecretSources& sources) {
  if (const auto file = settings_.api_keys) {
    ASSIGN_OR_RETURN(
        keys_, WatchedSecret<ApiKeys>::FromFiles({*file}, [file] { return ReadApiKeys(*file); }));
  } else if (sources.api_key) {
    keys_ = WatchedSecret<ApiKeys>::FromText(kApiKeyName, sources.api_key, ParseApiKey);
  }
  if (const auto file = settings_.cluster_token_file) {
    ASSIGN_OR_RETURN(cluster_token_, WatchTokens(*file));
  }
  if (const auto file = settings_.metrics_token_file) {
    ASSIGN_OR_RETURN(metrics_token_, WatchTokens(*file));
  } else if (sources.metrics_token) {
    metrics_token_ = WatchedSecret<BearerTokens>::FromText(
        kMetricsTokenName, sources.metrics_token,
        std::bind_front(ParseBearerTokens, kMetricsTokenName));
  }
  if (settings_.tls_key && !settings_.tls_cert)
    return InvalidArgument("--tls-key needs --tls-cert");
  if (const auto chain = settings_.tls_cert) {
    const std::filesystem::path key = settings_.tls_key.value_or(*chain);
    ASSIGN_OR_RETURN(identity_, WatchedSecret<TlsIdentity>::FromFiles(
                                    {*chain, key}, [=] { return TlsIdentity::Load(*chain, key); }));
  }
  return OkStatus();
}

Status ApiServer::CheckExposure() const {
  if (IsLoopback(settings_.host)) return OkStatus();
  if (settings_.is_agent && !cluster_token_) {
    return InvalidArgument("--host {} is not loopback, so --cluster-token-file is required",
                           settings_.host);
  }
  if (CurrentKeys() || settings_.open_api) return OkStatus();
  return InvalidArgument(
      "--host {} is not loopback, so the API needs keys: give --api-keys FILE, with lines such as "
      "\"team-a: its-key\", or --open-api to let anyone who can reach the port use it",
      settings_.host);
}

std::string ApiServer::ClusterTokenToSend() const {
  return cluster_token_ ? cluster_token_->Current()->all[0] : "";
}

bool ApiServer::AcceptsClusterToken(std::string_view token) const {
  return !cluster_token_ || cluster_token_->Current()->as_keys.TenantOf(token).has_value();
}

std::shared_ptr<const TlsIdentity> ApiServer::ClusterIdentity() {
  const auto tokens = cluster_token_ ? cluster_token_->Current()->all : std::vector{std::string()};
  const std::lock_guard lock(cluster_identity_mutex_);
  if (std::exchange(cluster_identity_tokens_, tokens) != tokens) {
    cluster_identity_ = std::make_shared<const TlsIdentity>(TlsIdentity::ForCluster(tokens));
  }
  return cluster_identity_;
}

std::shared_ptr<const ApiKeys> ApiServer::CurrentKeys() const {
  if (keys_) return keys_->Current();
  if (!settings_.is_agent || !cluster_token_) return nullptr;
  const auto token = cluster_token_->Current();
  return {token, &token->as_keys};
}

MetricsAccess ApiServer::AccessToMetrics() const {
  using enum Metrics::View;
  if (!metrics_token_) {
    return [view = IsLoopback(settings_.host) ? kByTenant : kSummed](std::string_view) {
      return view;
    };
  }
  return [this](std::string_view token) -> std::optional<Metrics::View> {
    if (token.empty()) return kSummed;
    if (metrics_token_->Current()->as_keys.TenantOf(token)) return kByTenant;
    return std::nullopt;
  };
}

void ApiServer::OpenMetrics(const Metrics& metrics) {
  if (!metrics_port_ || monitoring_) return;
  const auto once_open = [this](const ReadinessCheck& check) {
    return [this, &check] {
      if (!is_open_) return Unavailable("still starting");
      return check ? check() : OkStatus();
    };
  };
  monitoring_ = std::make_unique<MonitoringHandler>(&metrics, once_open(ready_), once_open(alive_),
                                                    AccessToMetrics());
  metrics_port_->Serve(*monitoring_);
  LogInfo("metrics at {}/metrics", metrics_port_->url());
}

void ApiServer::Open(ModelCatalog& catalog, const Metrics& metrics, ApiOptions options,
                     TenantSink tenants) {
  if (CurrentKeys()) {
    options.keys = [this] { return CurrentKeys(); };
    options.ready = [this, ready = std::move(options.ready)] {
      if (CurrentKeys()->tenants().empty()) return Unavailable("there is no API key yet");
      return ready ? ready() : OkStatus();
    };
  } else if (!IsLoopback(settings_.host)) {
    LogWarning("the API is open: anyone who can reach {} can use it; see --api-keys", api_url());
  }
  if (cluster_token_ && !IsLoopback(settings_.host) &&
      ClusterTokenToSend().size() < kShortestSafeToken) {
    LogWarning(
        "the cluster token is short enough to be guessed from recorded traffic; make one with "
        "`openssl rand -hex 32`");
  }
  log_->CountLossesIn(metrics);
  CountLostLogLinesIn(metrics);
  options.log = log_;
  options.limits = settings_.request_limits;
  options.max_pending_bytes =
      std::max(options.max_pending_bytes, kBodiesPending * settings_.server_limits.max_body_bytes);
  options.serve_metrics = metrics_port_ == nullptr;
  options.metrics_access = AccessToMetrics();
  ready_ = options.ready;
  alive_ = options.alive;
  api_ = OpenAiApi::Create(catalog, metrics, std::move(options));
  tenants_ = std::move(tenants);
  Refresh();
  api_port_->Serve(*api_);
  is_open_ = true;
  OpenMetrics(metrics);
}

void ApiServer::PollSecrets() {
  if (keys_) keys_->Poll();
  if (cluster_token_) cluster_token_->Poll();
  if (metrics_token_) metrics_token_->Poll();
  if (identity_) identity_->Poll();
}

void ApiServer::Refresh() {
  PollSecrets();
  api_->DeclareSeries();
  if (keys_ && announced_keys_ != keys_->Current()) {
    announced_keys_ = keys_->Current();
    tenants_(announced_keys_->tenants());
  }
  refresh_loop_.PostAfter(kRefreshInterval, [this] { Refresh(); });
}

void ApiServer::Close() {
  refresh_loop_.Stop();
  StopApi(absl::ZeroDuration());
  metrics_port_.reset();
  monitoring_.reset();
  api_.reset();
}

}  // namespace rekindle
