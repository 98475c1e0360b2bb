// Connects `rekindle controller --kubernetes` to its cluster.
#pragma once

#include <memory>

#include "cli/flags/kubernetes_flags.h"
#include "core/base/status.h"

namespace rekindle {

class Operator;

// Returns null unless --kubernetes was given. It blocks until the cluster's state has been read.
// With `needs_api_key`, the operator keeps a Secret with a key for the API, and generates the
// Secret if it is missing.
StatusOr<std::unique_ptr<Operator>> ConnectToKubernetes(const KubernetesSettings& settings,
                                                        bool needs_api_key);

}  // namespace rekindle
