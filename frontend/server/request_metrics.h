#pragma once

#include <string>

#include "absl/time/time.h"
#include "core/base/metrics.h"

namespace rekindle {

// The status under which a request counts if its client left first. It is never sent.
inline constexpr int kClientClosedRequest = 499;

// One pool's metrics of whoever faces the client. Thread-safe.
class RequestMetrics {
 public:
  explicit RequestMetrics(Metrics metrics);

  // Starts the tenant's counters at zero. The empty name stands for whoever has no valid key.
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
