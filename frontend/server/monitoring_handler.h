#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "core/base/metrics.h"
#include "core/base/status.h"
#include "net/server/http_server.h"

namespace rekindle {

// OK, or the reason why no new requests should be sent here. Called on a server's thread, so it
// must not block. An empty function means always ready.
using ReadinessCheck = std::function<Status()>;

// Says what a scrape with this bearer token, which may be empty, is allowed to see. Nothing means
// that the token is wrong. An empty function shows everything to everyone.
using MetricsAccess = std::function<std::optional<Metrics::View>(std::string_view token)>;

class ScrapeQueue;

// Answers /healthz, /readyz and /metrics, and everything else with a 404.
class MonitoringHandler final : public HttpHandler {
 public:
  // If `metrics` is null, there is no /metrics.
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
  const std::unique_ptr<ScrapeQueue> scrapes_;  // Null if there is no /metrics.
};

}  // namespace rekindle
