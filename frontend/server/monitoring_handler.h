#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "core/base/metrics.h"
#include "core/base/status.h"
#include "net/server/http_server.h"

namespace rekindle {

// Returns OK, or the reason why no new requests should be sent to this process. It is called on a
// server's thread, so it must not block. An empty function means that the process is always ready.
using ReadinessCheck = std::function<Status()>;

// Returns the view of the metrics that a scrape with this bearer token may see, or nothing if the
// token is wrong. The token may be empty. An empty function shows everything to everyone.
using MetricsAccess = std::function<std::optional<Metrics::View>(std::string_view token)>;

class ScrapeQueue;

// Answers /healthz, /readyz and /metrics, and gives a 404 for any other path. Only its server's
// thread calls it.
class MonitoringHandler final : public HttpHandler {
 public:
  // If `metrics` is null, /metrics is not served.
  MonitoringHandler(const Metrics* metrics, ReadinessCheck ready, ReadinessCheck alive = {},
                    MetricsAccess access = {});
  ~MonitoringHandler() override;

  bool Serves(std::string_view path) const;

  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override;
  ServerResponse Refuse(int status, std::string_view message) override;

 private:
  void Scrape(std::string_view token, const std::shared_ptr<Responder>& responder);

  const ReadinessCheck ready_;
  const ReadinessCheck alive_;
  const MetricsAccess access_;
  const std::unique_ptr<ScrapeQueue> scrapes_;  // It is null if /metrics is not served.
};

}  // namespace rekindle
