#pragma once

#include <map>
#include <optional>
#include <string>

#include "controller/fleet/fleet_control.h"
#include "controller/kube/client.h"
#include "controller/operator/model_pool.h"
#include "controller/operator/node_share.h"
#include "controller/operator/plan.h"
#include "core/base/backoff.h"
#include "core/base/clock.h"

namespace rekindle {

// What a reconciliation needs to know beside the pool itself.
struct ReconcileContext {
  bool leading = false;
  PoolState state;
  std::optional<int> desired_agents;
  std::optional<int> crd_revision;
  AgentTokens tokens;
  const NodeWeights& node_weights;
};

// Brings one pool's Kubernetes objects in line with its spec and with the plan of plan.h. It
// remembers only enough to avoid repeating a write, so a new reconciler can take over at any time.
// Not thread-safe.
class PoolReconciler {
 public:
  // `client` and `release` must outlive the reconciler.
  PoolReconciler(const kube::Client& client, const Release& release)
      : client_(client), release_(release) {}

  // Makes no call to the API server if nothing has changed, or while it is backing off after a
  // failure.
  void Reconcile(const ModelPool& pool, const ReconcileContext& context);

 private:
  struct Applied {
    std::string manifest;
    kube::Object result;
    absl::Time time;
  };

  Status Act(ModelPool pool, const ReconcileContext& context);
  Status Scale(const ModelPool& pool, int replicas, const char* cause);
  Status PatchPods(const ModelPool& pool, const PoolPlan& plan, const NodeWeights& weights);
  // Runs a resolver or an inspector while the pool needs one, and deletes all others.
  Status KeepResolver(const ModelPool& pool, absl::Time now);
  Status ApplyObjects(const ModelPool& pool, const PoolPlan& plan, const AgentTokens& tokens);
  Status Apply(const std::string& path, const kube::Json& object, const std::string& manager);
  // Returns the Deployment as the informer has it, or as our last write returned it if that is
  // newer.
  kube::Object NewestDeployment(const ModelPool& pool);
  Status WriteStatus(const ModelPool& pool, const PoolStatus& status);
  void Announce(const ModelPool& pool, bool warning, const std::string& reason,
                const std::string& message);

  const kube::Client& client_;
  const Release& release_;
  std::map<std::string, Applied> applied_;  // The keys are API paths.
  Backoff backoff_;
  absl::Time retry_at_ = absl::InfinitePast();
  absl::Time last_stopping_ = absl::InfinitePast();  // When an agent was last seen stopping.
  absl::Time last_contact_ = MonotonicNow();         // When an agent was last seen connected.
  int64_t failed_generation_ = 0;
  Status logged_;
};

}  // namespace rekindle
