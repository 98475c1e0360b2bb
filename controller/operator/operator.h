#pragma once

#include <map>
#include <optional>
#include <string>

#include "controller/fleet/fleet_control.h"
#include "controller/kube/leader_election.h"
#include "controller/operator/fleet_sync.h"
#include "controller/operator/informer_cache.h"
#include "controller/operator/pool_reconciler.h"
#include "controller/operator/token_secret.h"
#include "controller/operator/triggered_loop.h"
#include "controller/operator/volume_cost.h"
#include "core/base/metrics.h"

namespace rekindle {

// One controller replica's dealings with Kubernetes. Routing and writing have a thread each, so a
// slow API server delays no change that has been seen.
class Operator {
 public:
  // Blocks until it has read the Secrets and the pools, logging what keeps it. Fails only if
  // the API server refuses our credentials.
  static StatusOr<std::unique_ptr<Operator>> Connect(kube::Credentials credentials,
                                                     Release release);
  ~Operator() { Stop(); }

  // Thread-safe. The last two have one a line, and the keys are empty if the release has none.
  std::string token() { return cluster_token_.First(); }
  std::string metrics_tokens() { return metrics_token_.All(); }
  std::string api_keys() { return api_key_ ? api_key_->All() : ""; }

  // The fleet knows the present pools and agents when this returns. It must live until Stop.
  void Start(FleetControl& fleet, const Metrics& metrics);
  // Leaves the pools to another replica, but goes on routing.
  void Resign();
  void Stop();

 private:
  Operator(kube::Credentials credentials, Release release);

  Status FindOwner();
  Status DetectOpenShift();
  Status EnsureSecrets(const kube::Client& client);
  Status CheckView(bool patient) const;
  void Route();
  void Reconcile();

  Release release_;  // It changes only in Connect.
  std::stop_source stopping_;
  const kube::Client client_;
  const kube::Client writer_;  // Its calls end when we stop.
  kube::Object owner_;         // A reference to our own Deployment; null if there is none.
  TriggeredLoop router_;
  TriggeredLoop reconciler_;
  TokenSecret cluster_token_;
  TokenSecret metrics_token_;
  std::optional<TokenSecret> api_key_;
  InformerCache view_;
  std::optional<FleetSync> routing_;
  std::optional<VolumeCost> volume_cost_;
  std::optional<kube::LeaderElection> election_;
  FleetControl* fleet_ = nullptr;
  std::map<std::string, PoolReconciler> keepers_;  // By the pool's uid.
  Status secret_problem_;
};

}  // namespace rekindle
