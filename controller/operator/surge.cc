#include "controller/operator/surge.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"

namespace rekindle {
namespace {

// The operator waits this long before it stops an old agent, because any pod may be briefly
// unschedulable while its volume claims are created or a stopped pod's resources are freed.
constexpr absl::Duration kSettlingTime = absl::Seconds(10);
// The time that a node autoscaler gets to announce a node. The Cluster Autoscaler looks every 10 s,
// and passes over a pod with GPUs for its first 30 s.
constexpr absl::Duration kAnnouncementTime = absl::Seconds(30);
constexpr absl::Duration kGpuAnnouncementTime = absl::Seconds(60);
// The Cluster Autoscaler gives up on a node after this time.
constexpr absl::Duration kNodeArrivalTime = absl::Minutes(15);
// The scheduler's messages use these words for shortages that stopping a pod can end.
constexpr std::array kShortages = {"Insufficient", "Too many pods", "free ports",
                                   "ReadWriteOncePod"};

// Returns whether `pod` would fit on the node of `old` once that has stopped. `verdict` is the
// scheduler's message, which gives the first obstacle on each node.
bool WouldFitInPlaceOf(const AgentPod& pod, const AgentPod& old, const std::string& verdict) {
  // The scheduler checks a node's labels, taints and resources before our anti-affinity rule, which
  // allows one agent on a node. So a node that fails that rule has passed the other checks.
  if (absl::StrContains(verdict, "anti-affinity")) return true;
  if (pod.node_constraints != old.node_constraints) return false;
  for (const auto& [resource, amount] : pod.requests) {
    const auto freed = old.requests.find(resource);
    const bool needs_more = freed == old.requests.end() || amount > freed->second;
    if (needs_more && absl::StrContains(verdict, "Insufficient " + resource)) return false;
  }
  return std::ranges::any_of(kShortages,
                             [&](const char* words) { return absl::StrContains(verdict, words); });
}

bool MustMakeWay(const AgentPod& old, const AgentPod& pod, bool serving, absl::Duration waited) {
  if (waited < kSettlingTime) return false;
  // A pod that has a node is waiting for the old agent's volume.
  if (!pod.node.empty() || !serving) return true;
  if (!pod.problem || !WouldFitInPlaceOf(pod, old, pod.problem->message)) return false;
  if (pod.node_announced) return waited >= kNodeArrivalTime;
  return waited >= (pod.requests.contains(kGpuResource) ? kGpuAnnouncementTime : kAnnouncementTime);
}

}  // namespace

bool MustStopOldAgent(const ModelPool& pool, const std::optional<Rollout>& rollout, bool serving,
                      absl::Time now) {
  if (rollout && rollout->over_quota_since && now - *rollout->over_quota_since >= kSettlingTime) {
    return true;
  }
  // Only the newest pod runs the present spec.
  const AgentPod* newest = nullptr;
  for (const AgentPod& pod : pool.pods) {
    if (pod.active() && (newest == nullptr || pod.created > newest->created ||
                         (pod.created == newest->created && pod.no_room_since))) {
      newest = &pod;
    }
  }
  if (newest == nullptr || !newest->no_room_since) return false;
  const absl::Duration waited = now - *newest->no_room_since;
  return std::ranges::any_of(pool.pods, [&](const AgentPod& old) {
    return old.active() && old.revision != newest->revision && !old.node.empty() &&
           MustMakeWay(old, *newest, serving, waited);
  });
}

}  // namespace rekindle
