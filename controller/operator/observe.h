// From Kubernetes objects to the structs of pool.h. Whatever is missing takes its default, so an
// object from an older CRD reads too.
#pragma once

#include <span>

#include "controller/operator/model_pool.h"

namespace rekindle {

// Leaves out its pods, Deployment, resolution and other scaler.
ModelPool ObservePool(const kube::Object& object, const Release& release);

// `events` are the namespace's events about pods. A pod's status says nothing of its volumes.
AgentPod ObservePod(const kube::Object& object, const Release& release,
                    std::span<const kube::Object> events);

Rollout ObserveRollout(const kube::Json& deployment);

absl::Duration DurationAt(const kube::Json& root, kube::JsonPath path, absl::Duration fallback);

}  // namespace rekindle
