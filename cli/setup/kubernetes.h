// The flags and wiring of `rekindle controller --kubernetes`.
#pragma once

#include <memory>

#include "cli/flags/kubernetes_flags.h"
#include "core/base/status.h"

namespace rekindle {

class Operator;

// Null without --kubernetes. Blocks until the cluster has been read. With `needs_api_key`, the
// operator keeps a Secret with a key for the API, and generates it if it is missing.
StatusOr<std::unique_ptr<Operator>> ConnectToKubernetes(const KubernetesSettings& settings,
                                                        bool needs_api_key);

}  // namespace rekindle
