#include "cli/setup/controller.h"

#include <atomic>
#include <memory>

#include "absl/time/clock.h"
#include "cli/setup/api_server.h"
#include "cli/setup/kubernetes.h"
#include "cli/setup/signals.h"
#include "controller/fleet/fleet.h"
#include "controller/operator/operator.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/units.h"
#include "frontend/conversation/served_model.h"

namespace rekindle {
namespace {

// The most times that a request which no engine took is bound to a model again. It may need two:
// one because a rollout has retired its model, and one because an agent goes away right afterwards.
constexpr int kRebinds = 2;

StatusOr<std::vector<AgentTarget>> FixedAgents(const ControllerSettings& settings) {
  std::vector<AgentTarget> agents;
  if (settings.kubernetes.enabled) {
    if (settings.agents.empty() && !settings.cluster_token_file) return agents;
    return InvalidArgument(
        "--kubernetes finds its agents and their token, so it takes no --agent and no "
        "--cluster-token-file");
  }
  if (settings.agents.empty()) {
    return InvalidArgument("give --agent URL for each agent, or --kubernetes");
  }
  for (const std::string& text : settings.agents) {
    ASSIGN_OR_RETURN(const HttpUrl url, ParseHttpUrl(text));
    if (!IsLoopback(url.host) && !settings.cluster_token_file) {
      return InvalidArgument("agent {} is not on loopback, so --cluster-token-file is required",
                             url.authority);
    }
    agents.push_back({(url.is_tls ? "https://" : "http://") + url.authority + url.path, "", ""});
  }
  return agents;
}

StatusOr<std::shared_ptr<const ServedModel>> Prepare(const ModelCard& card) {
  ASSIGN_OR_RETURN(TextProcessor text, LoadTextProcessor(card.text_files));
  return std::make_shared<const ServedModel>(ServedModel::From(card, std::move(text)));
}

// Waits until every agent has been tried once. Before that, a request for a model that is merely
// not known yet would get a 404.
void WaitForFirstContact(const Fleet& fleet, absl::Duration timeout) {
  const absl::Time deadline = MonotonicNow() + timeout;
  while (!fleet.has_tried_all() && MonotonicNow() < deadline && !StopSignalHasArrived()) {
    absl::SleepFor(absl::Milliseconds(20));
  }
}

}  // namespace

Status RunController(const ControllerSettings& settings) {
  ASSIGN_OR_RETURN(std::vector<AgentTarget> agents, FixedAgents(settings));
  // The ports are bound before `kubernetes` is set. That is safe because ApiServer calls the
  // functions in `secrets` only from Open() on.
  std::unique_ptr<Operator> kubernetes;
  SecretSources secrets;
  const bool needs_api_key = !settings.api_keys && !settings.open_api;
  if (settings.kubernetes.enabled) {
    if (needs_api_key) secrets.api_key = [&] { return kubernetes->api_keys(); };
    secrets.metrics_token = [&] { return kubernetes->metrics_tokens(); };
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiServer> api_server, ApiServer::Bind(settings, secrets));
  ASSIGN_OR_RETURN(kubernetes, ConnectToKubernetes(settings.kubernetes, needs_api_key));
  const auto token = [&] {
    return kubernetes ? kubernetes->token() : api_server->ClusterTokenToSend();
  };
  const Metrics metrics("", "");
  Fleet fleet({Prepare, token, settings.agent_timeout, settings.engine_wait}, metrics);
  CatchStopSignals();
  fleet.SetAgents(std::move(agents));
  if (kubernetes) kubernetes->Start(fleet, metrics);
  WaitForFirstContact(fleet, 2 * settings.agent_timeout);

  std::atomic<bool> stopping = false;
  ApiOptions options;
  options.ready = [&] { return stopping ? Unavailable("shutting down") : OkStatus(); };
  options.rebinds = kRebinds;
  api_server->Open(fleet, metrics, options, [&](const std::set<std::string>& tenants) {
    fleet.SetTenants({tenants.begin(), tenants.end()});
  });
  LogInfo("routing at {}/v1", api_server->api_url());

  WaitForStopSignal();
  stopping = true;
  LogInfo("stopping; requests in progress have {} to finish", FormatTime(settings.drain_timeout));
  // The requests are failed a little before their connections close, so that clients get an error
  // that says why.
  EventLoop timer("drain");
  timer.PostAfter(settings.drain_timeout, [&] { fleet.ShutDown(); });
  if (kubernetes) kubernetes->Resign();
  api_server->StopApi(settings.drain_timeout + kErrorDeliveryTime);
  api_server->Close();
  if (kubernetes) kubernetes->Stop();
  return OkStatus();
}

}  // namespace rekindle
