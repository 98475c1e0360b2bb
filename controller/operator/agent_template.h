#pragma once

#include <map>
#include <string>

#include "controller/operator/model_pool.h"
#include "core/base/status.h"

namespace rekindle {

// How long an agent may take to start. This is only a backstop: an agent that makes no progress
// exits much sooner, and a download that is cut off here resumes when the container restarts.
inline constexpr int kStartSeconds = 2 * 60 * 60;

// Escapes a container's argument or environment variable, in which Kubernetes would expand $(NAME).
std::string EscapeVariableReferences(const std::string& text);

// Sets `pod` to the pod template of the pool's agents, with spec.podTemplate merged over it. Every
// change of the template restarts the agents, so it depends on nothing that changes by itself. The
// function does no I/O.
Status AgentTemplate(const Release& release, const ModelPool& pool,
                     const std::map<std::string, std::string>& labels, kube::Json& pod);

}  // namespace rekindle
