#include "controller/operator/node_share.h"

#include <fmt/format.h>

#include <algorithm>

namespace rekindle {

NodeWeights WeighNodes(std::span<const AgentPod> pods) {
  NodeWeights weights;
  for (const AgentPod& pod : pods) {
    if (pod.running) weights[pod.node] += pod.node_weight;
  }
  return weights;
}

std::string NodeShare(const AgentPod& pod, const NodeWeights& weights) {
  const auto node = weights.find(pod.node);
  if (pod.node_weight == 0 || pod.ended || node == weights.end()) return pod.node_share;
  const double total = node->second + (pod.running ? 0 : pod.node_weight);
  return fmt::format("{:.6g}", pod.node_weight / std::max(total, pod.node_weight));
}

}  // namespace rekindle
