#pragma once

#include <string>

#include "absl/time/time.h"
#include "core/base/metrics.h"

namespace rekindle {

// The status under which a request is counted if its client disconnects before the response ends.
// It is never sent.
inline constexpr int kClientClosedRequest = 499;

// The request counts and latencies of one pool, as clients see them. The process that serves the
// API records them. Thread-safe.
class RequestMetrics {
 public:
  explicit RequestMetrics(Metrics metrics);

  // Creates the tenant's counters at zero, so that Prometheus sees their first increase. An empty
  // name stands for the clients that have no valid key.
  void Declare(const std::string& tenant);

  void CountRequest(const std::string& tenant, int status) { Requests(tenant, status).Increment(); }
  void ObserveFirstToken(absl::Duration wait) { first_token_.Observe(absl::ToDoubleSeconds(wait)); }
  void ObserveNextToken(absl::Duration wait) { next_token_.Observe(absl::ToDoubleSeconds(wait)); }

 private:
  prometheus::Counter& Requests(const std::string& tenant, int status);

  Metrics metrics_;
  prometheus::Histogram& first_token_;
  prometheus::Histogram& next_token_;
};

}  // namespace rekindle
