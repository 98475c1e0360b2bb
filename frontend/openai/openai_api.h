// The OpenAI-compatible routes, over a Catalog. docs/api.md is their reference.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "core/base/metrics.h"
#include "core/model_catalog.h"
#include "frontend/json/request_limits.h"
#include "frontend/server/api_keys.h"
#include "frontend/server/monitoring_handler.h"
#include "frontend/server/request_log.h"
#include "net/server/http_server.h"

namespace rekindle {

struct ApiOptions {
  ReadinessCheck ready;            // What /readyz says. Requests are served either way.
  ReadinessCheck alive = nullptr;  // What /healthz says: an error asks for a restart.
  bool serve_metrics = true;       // False when /metrics has a port of its own.
  // Asked at each request. Without it the API is open, and everyone is one tenant. It gives
  // the same pointer for as long as the keys are the same.
  std::function<std::shared_ptr<const ApiKeys>()> keys = nullptr;
  // How often a request that no engine took is bound and tokenised again: its model may have gone.
  int rebinds = 0;
  std::shared_ptr<RequestLog> log = nullptr;
  MetricsAccess metrics_access = nullptr;
  RequestLimits limits{};

  // These threads parse, render and tokenise. A request that would take the bodies which they have
  // not finished past either bound gets a 429.
  int text_threads = 2;
  size_t max_pending_requests = 1024;
  size_t max_pending_bytes = size_t{128} << 20;
};

// The handler for one HttpServer; it also serves MonitoringHandler's routes. Take things down in
// this order: stop the server, which cancels every generation; destroy the handler; destroy the
// catalog.
class OpenAiApi : public HttpHandler {
 public:
  // Requests that name no known model count under the labels that `metrics` has.
  static std::unique_ptr<OpenAiApi> Create(ModelCatalog& catalog, const Metrics& metrics,
                                           ApiOptions options = {});

  // Starts at zero the counters of pools and tenants that have appeared since. Thread-safe.
  virtual void DeclareSeries() = 0;
};

}  // namespace rekindle
