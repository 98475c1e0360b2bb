// Reads Kubernetes objects into the structs of model_pool.h. A missing field takes its default, so
// an object from an older CRD can be read too.
#pragma once

#include <span>

#include "controller/operator/model_pool.h"

namespace rekindle {

// Reads the ModelPool object alone, so the result lacks the pool's pods, `deployment`,
// `resolution`, `inspection` and `hpa_name`.
ModelPool ObservePool(const kube::Object& object, const Release& release);

// `events` are the namespace's events about pods. They are needed because a pod's status says
// nothing of problems with its volumes.
AgentPod ObservePod(const kube::Object& object, const Release& release,
                    std::span<const kube::Object> events);

Rollout ObserveRollout(const kube::Json& deployment);

absl::Duration DurationAt(const kube::Json& root, kube::JsonPath path, absl::Duration fallback);

}  // namespace rekindle
