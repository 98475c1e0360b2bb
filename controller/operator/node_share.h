// Divides a node's price among the agents of different pools that run on it, in proportion to their
// GPUs. These functions do no I/O.
#pragma once

#include <map>
#include <span>
#include <string>

#include "controller/operator/model_pool.h"

namespace rekindle {

// Maps each node to the sum of the weights of the agents that are running there.
using NodeWeights = std::map<std::string, double>;

NodeWeights WeighNodes(std::span<const AgentPod> pods);

// Returns the share of its node's price that `pod` should count, as the annotation's text. A pod
// that is not running yet gets the share that it will have.
std::string NodeShare(const AgentPod& pod, const NodeWeights& weights);

}  // namespace rekindle
