#include "cli/setup/node.h"

#include <atomic>
#include <cstdlib>
#include <utility>

#include "agent/cluster/cluster_service.h"
#include "cli/setup/drain.h"
#include "cli/setup/signals.h"
#include "controller/routing/router.h"
#include "core/base/background_log.h"
#include "core/base/log.h"
#include "frontend/grammar/grammar_constraint.h"
#include "frontend/server/single_model_catalog.h"

namespace rekindle {
namespace {

// Wires together one agent, a router for the clients of its own API, and the service that
// controllers connect to.
class Node {
 public:
  Node(const ServeSettings& settings, ApiServer& api_server, HttpServer* cluster_port,
       const Metrics& metrics)
      : settings_(settings),
        api_server_(api_server),
        cluster_port_(cluster_port),
        metrics_(metrics) {}

  Status Start(AgentOptions options, const ModelCard& card, const TextProcessor& text) {
    if (cluster_port_ != nullptr) {
      options.cache.cluster_token = [this] { return api_server_.ClusterTokenToSend(); };
      service_ = std::make_unique<ClusterService>(card, ServiceOptions(text));
    }
    ASSIGN_OR_RETURN(agent_, Agent::Start(std::move(options), metrics_, [this](AgentReport report) {
                       if (service_) service_->OnReport(report);
                       router_->OnReport(0, std::move(report));
                     }));
    router_->Attach(0, {.generator = agent_.get(), .record = [this](PlacementRecord record) {
                          placements_.Add(std::move(record));
                        }});
    return OkStatus();
  }

  void ServeUntilStopped(ServedModel model) {
    SingleModelCatalog catalog(
        names_,
        {std::make_shared<ServedModel>(std::move(model)), router_, {settings_.pool, names_[0]}},
        placements_);
    ApiOptions options;
    options.ready = [&] { return stopping_ ? Unavailable("shutting down") : agent_->Readiness(); };
    options.alive = [&] { return stopping_ ? OkStatus() : agent_->Readiness(); };
    CatchStopSignals();
    if (service_) {
      service_->Attach(*agent_);
      cluster_port_->UseTls([this] { return api_server_.ClusterIdentity(); });
      cluster_port_->Serve(*service_);
      LogInfo("cluster port at {}", cluster_port_->url());
    }
    api_server_.Open(catalog, metrics_, options, [this](const std::set<std::string>& tenants) {
      for (const std::string& tenant : tenants) agent_->DeclareTenant(tenant);
    });
    LogInfo("serving {} at {}/v1", names_[0], api_server_.api_url());

    WaitForStopSignal();
    stopping_ = true;
    Drain(settings_, api_server_, *agent_);
    if (service_) {
      service_->Stop();
      cluster_port_->Stop(kErrorDeliveryTime);
    }
    api_server_.Close();
    router_->Stop();
    if (!agent_->HasStuckEngine()) return;
    LogError("an engine is still stuck in a step; exiting without it");
    FinishLog();
    std::_Exit(EXIT_FAILURE);
  }

 private:
  ClusterService::Options ServiceOptions(const TextProcessor& text) {
    return {
        .pool = settings_.pool,
        .model_names = names_,
        .accepts =
            [this](std::string_view token) { return api_server_.AcceptsClusterToken(token); },
        .serve_blocks =
            [this](ServerRequest request, std::shared_ptr<Responder> responder) {
              agent_->ServeBlocks(std::move(request), std::move(responder));
            },
        .on_tenant =
            [this](const std::string& tenant) {
              declarations_.Post([this, tenant] { agent_->DeclareTenant(tenant); });
            },
        .constrain =
            [index = text.vocabulary_index](std::string_view grammar, GenerateRequest& request) {
              return RestoreGrammarConstraint(grammar, index, request);
            },
    };
  }

  const ServeSettings& settings_;
  ApiServer& api_server_;
  HttpServer* const cluster_port_;
  const std::vector<std::string> names_ = settings_.served_model_names.empty()
                                              ? std::vector{settings_.model}
                                              : settings_.served_model_names;
  Metrics metrics_;
  PlacementLog placements_;
  // In a cluster the controllers export the routing metrics, so this router gets a registry that
  // nobody scrapes.
  const std::shared_ptr<Router> router_ =
      std::make_shared<Router>(cluster_port_ != nullptr ? Metrics("", "") : metrics_);
  std::unique_ptr<ClusterService> service_;
  std::unique_ptr<Agent> agent_;
  std::atomic<bool> stopping_ = false;
  // This loop creates the metrics of new tenants. A controller announces all its tenants at once,
  // and the announcement arrives on the thread that carries every stream's tokens, which must not
  // be held up.
  EventLoop declarations_{"tenants"};
};

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> BindClusterPort(const ServeSettings& settings) {
  if (!settings.cluster_port) return nullptr;
  return HttpServer::Bind(settings.host, *settings.cluster_port, ClusterService::Limits());
}

Status RunNode(const ServeSettings& settings, ApiServer& api_server, HttpServer* cluster_port,
               const AgentOptions& options, const ModelCard& card, TextProcessor text,
               const Metrics& metrics, const std::function<void()>& on_started) {
  Node node(settings, api_server, cluster_port, metrics);
  RETURN_IF_ERROR(node.Start(options, card, text));
  on_started();
  node.ServeUntilStopped(ServedModel::From(card, std::move(text)));
  return OkStatus();
}

}  // namespace rekindle
