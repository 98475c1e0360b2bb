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

// Does all of one controller replica's work with Kubernetes. One thread tells the fleet of pools
// and agents, and another reconciles the pools. So slow writes to the API server do not delay the
// routing of requests to an agent that has been seen.
class Operator {
 public:
  // Blocks until it has read the Secrets and the pools, and logs what it is waiting for. Fails only
  // if the API server refuses our credentials.
  static StatusOr<std::unique_ptr<Operator>> Connect(kube::Credentials credentials,
                                                     Release release);
  ~Operator() { Stop(); }

  // These are thread-safe. The last two return one token or key on each line. api_keys() is empty
  // if the release has no key.
  std::string token() { return cluster_token_.First(); }
  std::string metrics_tokens() { return metrics_token_.All(); }
  std::string api_keys() { return api_key_ ? api_key_->All() : ""; }

  // Starts the threads. When this returns, `fleet` has been told of the present pools and agents.
  // It must live until Stop().
  void Start(FleetControl& fleet, const Metrics& metrics);
  // Gives up the leadership, but goes on telling the fleet of changes.
  void Resign();
  void Stop();

 private:
  Operator(kube::Credentials credentials, Release release);

  Status FindOwner();
  Status DetectOpenShift();
  Status EnsureSecrets(const kube::Client& client);
  Status CheckCache(bool patient) const;
  void SyncFleet();
  void Reconcile();

  Release release_;  // Only Connect() changes it.
  std::stop_source stopping_;
  const kube::Client client_;
  const kube::Client writer_;  // Stop() interrupts this client's calls.
  kube::Object owner_;         // An owner reference to the controllers' Deployment, or null.
  TriggeredLoop sync_loop_;
  TriggeredLoop reconcile_loop_;
  TokenSecret cluster_token_;
  TokenSecret metrics_token_;
  std::optional<TokenSecret> api_key_;
  InformerCache cache_;
  std::optional<FleetSync> fleet_sync_;
  std::optional<VolumeCost> volume_cost_;
  std::optional<kube::LeaderElection> election_;
  FleetControl* fleet_ = nullptr;
  std::map<std::string, PoolReconciler> reconcilers_;  // The keys are the pools' uids.
  Status secret_problem_;
};

}  // namespace rekindle
