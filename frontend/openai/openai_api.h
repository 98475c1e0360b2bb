// The HTTP handler for the OpenAI-compatible routes. It serves the models of a ModelCatalog.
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
  ReadinessCheck ready;  // The check behind /readyz. Requests are served whatever it returns.
  // The check behind /healthz. An error asks for the process to be restarted.
  ReadinessCheck alive = nullptr;
  bool serve_metrics = true;  // This is false if /metrics has a port of its own.
  // Returns the API keys, and is called for each request. It must return the same pointer for as
  // long as the keys are unchanged. If it is null, the API needs no key and all clients are one
  // tenant.
  std::function<std::shared_ptr<const ApiKeys>()> keys = nullptr;
  // How many times a request may start over if no engine took it. It is then bound to a model and
  // tokenised again, because the pool may have changed to another model.
  int rebinds = 0;
  std::shared_ptr<RequestLog> log = nullptr;
  MetricsAccess metrics_access = nullptr;
  RequestLimits limits{};

  // The text threads parse bodies, render chat templates and tokenise. The two limits apply to the
  // requests that those threads have not finished; a request beyond either limit gets a 429.
  int text_threads = 2;
  size_t max_pending_requests = 1024;
  size_t max_pending_bytes = size_t{128} << 20;
};

// The handler for one HttpServer. It also serves the routes of MonitoringHandler. Shut down in this
// order: stop the server, which cancels every generation; destroy the handler; destroy the catalog.
class OpenAiApi : public HttpHandler {
 public:
  // A request that names no known model is counted under the labels of `metrics`.
  static std::unique_ptr<OpenAiApi> Create(ModelCatalog& catalog, const Metrics& metrics,
                                           ApiOptions options = {});

  // Creates at zero the counters of the pools and tenants that are new since the last call.
  // Thread-safe.
  virtual void DeclareSeries() = 0;
};

}  // namespace rekindle
