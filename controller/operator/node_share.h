// Divides a node's price among the agents of different pools that run on it, by their GPUs. Pure.
#pragma once

#include <map>
#include <span>
#include <string>

#include "controller/operator/model_pool.h"

namespace rekindle {

// For each node, the sum of the weights of the agents that are running there.
using NodeWeights = std::map<std::string, double>;

NodeWeights WeighNodes(std::span<const AgentPod> pods);

// The share to tell `pod`. One that is not running yet gets the share that it will have.
std::string NodeShare(const AgentPod& pod, const NodeWeights& weights);

}  // namespace rekindle
