#pragma once

#include "controller/kube/json.h"

namespace rekindle {

// Merges a user's podTemplate over ours, by the rules in docs/deploy/model-pools.md. The chart's
// `rekindle.merge` does the same for the controllers' pods.
void MergeTemplate(const kube::Json& patch, kube::Json& target);

}  // namespace rekindle
