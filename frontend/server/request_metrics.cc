#include "frontend/server/request_metrics.h"

#include <utility>

namespace rekindle {

RequestMetrics::RequestMetrics(Metrics metrics)
    : metrics_(std::move(metrics)),
      first_token_(metrics_.Histogram(
          "rekindle_time_to_first_token_seconds", "From a request's arrival to its first token.",
          {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 40, 80, 160})),
      next_token_(metrics_.Histogram(
          "rekindle_inter_token_latency_seconds", "From one token of an answer to the next.",
          {0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10})) {}

void RequestMetrics::Declare(const std::string& tenant) {
  if (tenant.empty()) return static_cast<void>(Requests(tenant, 401));
  for (const int status : {200, 400, 404, 429, kClientClosedRequest, 500, 503, 504}) {
    Requests(tenant, status);
  }
}

prometheus::Counter& RequestMetrics::Requests(const std::string& tenant, int status) {
  return metrics_.Counter("rekindle_requests_total",
                          "Completion requests that have ended, by HTTP status.",
                          {{"tenant", tenant}, {"code", std::to_string(status)}});
}

}  // namespace rekindle
