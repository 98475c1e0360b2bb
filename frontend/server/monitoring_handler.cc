#include "frontend/server/monitoring_handler.h"

#include <utility>

#include "frontend/server/responses.h"
#include "frontend/server/scrape_queue.h"

namespace rekindle {

MonitoringHandler::MonitoringHandler(const Metrics* metrics, ReadinessCheck ready,
                                     ReadinessCheck alive, MetricsAccess access)
    : ready_(std::move(ready)),
      alive_(std::move(alive)),
      access_(std::move(access)),
      scrapes_(metrics == nullptr
                   ? nullptr
                   : std::make_unique<ScrapeQueue>(std::bind_front(&Metrics::Render, *metrics))) {}

MonitoringHandler::~MonitoringHandler() = default;

bool MonitoringHandler::Serves(std::string_view path) const {
  return path == "/healthz" || path == "/readyz" || (path == "/metrics" && scrapes_ != nullptr);
}

void MonitoringHandler::Handle(ServerRequest request, std::shared_ptr<Responder> responder) {
  if (!Serves(request.path)) return responder->Send(NoSuchRoute(request));
  if (request.method != "GET") return responder->Send(WrongMethod(request, "GET"));
  if (request.path == "/metrics") return Scrape(request.BearerToken(), responder);
  const ReadinessCheck& check = request.path == "/readyz" ? ready_ : alive_;
  const Status status = check ? check() : OkStatus();
  responder->Send(status.ok() ? JsonResponse(R"({"status":"ok"})")
                              : ErrorResponse(503, Message(status)));
}

ServerResponse MonitoringHandler::Refuse(int status, std::string_view message) {
  return ErrorResponse(status, message);
}

void MonitoringHandler::Scrape(std::string_view token,
                               const std::shared_ptr<Responder>& responder) {
  const std::optional<Metrics::View> view = access_ ? access_(token) : Metrics::View::kByTenant;
  if (!view) {
    responder->Send(ErrorResponse(
        401, "the metrics token is not valid; send none to get the sums over all tenants"));
  } else if (!scrapes_->TryAdd(*view, responder)) {
    responder->Send(ErrorResponse(429, "too many scrapes are waiting; try again"));
  }
}

}  // namespace rekindle
