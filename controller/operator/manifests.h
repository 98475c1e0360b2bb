// Builds the objects and patches that the operator writes. These functions do no I/O. Callers must
// include nlohmann/json.hpp.
#pragma once

#include <string>
#include <vector>

#include "controller/operator/model_pool.h"
#include "controller/operator/plan.h"
#include "core/base/status.h"

namespace rekindle {

// These return the label selectors of all the release's agents, and of one pool's agents.
std::string AgentSelector(const Release& release);
std::string AgentSelector(const Release& release, const ModelPool& pool);

// Returns an owner reference to `owner`.
kube::Object ReferenceTo(const kube::Json& owner);

// Builds the agents' Deployment. Fails if the pool's spec holds a value that the CRD's validation
// rules should have refused.
Status AgentDeployment(const Release& release, const ModelPool& pool, const PoolPlan& plan,
                       kube::Json& deployment);
// Builds the pod that looks up the pool's revision; see resolved_revision.h. Its name is derived
// from its content.
Status ResolverPod(const Release& release, const ModelPool& pool, kube::Json& pod);
// Builds the pod that inspects the pool's model; see inspection.h. It is named in the same way.
Status InspectorPod(const Release& release, const ModelPool& pool, kube::Json& pod);
kube::Json DisruptionBudget(const Release& release, const ModelPool& pool);
// Returns the Secret that gives the tokens to a pool outside the release's namespace.
kube::Json TokenCopy(const Release& release, const ModelPool& pool, const AgentTokens& tokens);
kube::Json PoolEvent(const ModelPool& pool, bool warning, const std::string& reason,
                     const std::string& message, absl::Time now);

// These return merge patches. All but DeletionCostPatch() and NodeSharePatch() are refused if the
// object has changed since it was read.
kube::Json ScalePatch(const ModelPool& pool, int replicas);
kube::Json StatusPatch(const Release& release, const ModelPool& pool, const PoolStatus& status);
kube::Json DeletionCostPatch(bool marked);
kube::Json NodeSharePatch(const std::string& share);
kube::Json UngatePatch(const AgentPod& pod, const std::vector<std::string>& warm_nodes);

}  // namespace rekindle
