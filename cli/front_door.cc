#include "cli/front_door.h"

#include <arpa/inet.h>

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "core/units.h"

namespace rekindle {
namespace {

constexpr absl::Duration kUpkeepInterval = absl::Milliseconds(500);
// The totals over all requests have room for this many of the largest, at least.
constexpr size_t kBodiesArriving = 4;
constexpr size_t kBodiesPending = 8;

ServerLimits ApiPortLimits(ServerLimits limits) {
  limits.max_upload_bytes =
      std::max(limits.max_upload_bytes, kBodiesArriving * limits.max_body_bytes);
  return limits;
}

// No route there takes a body.
ServerLimits MetricsPortLimits(const ServerLimits& api) {
  return {.max_connections = 256, .max_header_bytes = api.max_header_bytes, .max_body_bytes = kKiB};
}

}  // namespace

bool IsLoopback(const std::string& host) {
  if (in_addr address{}; inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "::1" || host == "[::1]";
}

StatusOr<std::unique_ptr<FrontDoor>> FrontDoor::Bind(const ApiSettings& settings) {
  auto door = std::make_unique<FrontDoor>();
  door->settings_ = settings;
  RETURN_IF_ERROR(door->ReadSecrets(settings));
  ASSIGN_OR_RETURN(door->log_,
                   RequestLog::Open(settings.request_log == "-" ? "" : settings.request_log));
  ASSIGN_OR_RETURN(door->api_server_, HttpServer::Bind(settings.host, settings.port,
                                                       ApiPortLimits(settings.server_limits)));
  if (const auto identity = door->identity_) {
    door->api_server_->UseTls([identity] { return identity->Current(); });
  }
  if (settings.metrics_port) {
    ASSIGN_OR_RETURN(door->metrics_server_,
                     HttpServer::Bind(settings.host, *settings.metrics_port,
                                      MetricsPortLimits(settings.server_limits)));
  }
  return door;
}

Status FrontDoor::ReadSecrets(const ApiSettings& settings) {
  if (const auto file = settings.api_keys) {
    ASSIGN_OR_RETURN(keys_,
                     WatchedFiles<ApiKeys>::Open({*file}, [file] { return ReadApiKeys(*file); }));
  }
  if (const auto file = settings.cluster_token_file) {
    ASSIGN_OR_RETURN(token_, WatchedFiles<ClusterToken>::Open(
                                 {*file}, [file] { return ReadClusterToken(*file); }));
  }
  if (settings.tls_key && !settings.tls_cert) return InvalidArgument("--tls-key needs --tls-cert");
  if (const auto chain = settings.tls_cert) {
    const std::filesystem::path key = settings.tls_key.value_or(*chain);
    ASSIGN_OR_RETURN(identity_, WatchedFiles<TlsIdentity>::Open(
                                    {*chain, key}, [=] { return TlsIdentity::Load(*chain, key); }));
  }
  return OkStatus();
}

std::string FrontDoor::ClusterTokenToSend() const { return token_ ? token_->Current()->sent : ""; }

bool FrontDoor::AcceptsClusterToken(std::string_view token) const {
  return !token_ || token_->Current()->accepted.TenantOf(token).has_value();
}

void FrontDoor::OpenMetrics(const Metrics& metrics) {
  if (!metrics_server_ || monitoring_) return;
  const auto once_open = [this](const ReadinessCheck& check) {
    return [this, &check] {
      if (!is_open_) return Unavailable("still starting");
      return check ? check() : OkStatus();
    };
  };
  monitoring_ = std::make_unique<MonitoringHandler>(&metrics, once_open(ready_), once_open(alive_));
  metrics_server_->Serve(*monitoring_);
  LogInfo("metrics at {}/metrics", metrics_server_->url());
}

void FrontDoor::Open(Catalog& catalog, const Metrics& metrics, ApiOptions options,
                     TenantSink tenants) {
  if (keys_) {
    options.keys = [keys = keys_] { return keys->Current(); };
  } else if (token_ && token_is_key_) {
    options.keys = [token = token_] {
      const std::shared_ptr<const ClusterToken> current = token->Current();
      return std::shared_ptr<const ApiKeys>(current, &current->accepted);
    };
  } else if (!IsLoopback(settings_.host)) {
    LogWarning("the API is open: anyone who can reach {} can use it; see --api-keys", api_url());
  }
  log_->CountLossesIn(metrics);
  options.log = log_;
  options.limits = settings_.request_limits;
  options.max_pending_bytes =
      std::max(options.max_pending_bytes, kBodiesPending * settings_.server_limits.max_body_bytes);
  options.serve_metrics = metrics_server_ == nullptr;
  ready_ = options.ready;
  alive_ = options.alive;
  api_ = OpenAiApi::Create(catalog, metrics, std::move(options));
  tenants_ = std::move(tenants);
  Upkeep();
  api_server_->Serve(*api_);
  is_open_ = true;
  OpenMetrics(metrics);
}

void FrontDoor::Upkeep() {
  if (keys_) keys_->Poll();
  if (token_) token_->Poll();
  if (identity_) identity_->Poll();
  api_->DeclareSeries();
  if (keys_) tenants_(keys_->Current()->tenants());
  upkeep_.PostAfter(kUpkeepInterval, [this] { Upkeep(); });
}

void FrontDoor::Close() {
  upkeep_.Stop();
  StopApi(absl::ZeroDuration());
  metrics_server_.reset();
  api_.reset();
}

}  // namespace rekindle
