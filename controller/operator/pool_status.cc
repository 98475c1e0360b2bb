#include "controller/operator/pool_status.h"

#include <algorithm>

#include "controller/operator/plan.h"

namespace rekindle {
namespace {

constexpr char kStarting[] = "Starting";
constexpr char kResolving[] = "Resolving";
constexpr char kInspecting[] = "Inspecting";
constexpr char kUpdating[] = "Updating";
constexpr char kScalingDown[] = "ScalingDown";
constexpr char kScaledToZero[] = "ScaledToZero";
constexpr char kNoReadyAgent[] = "NoReadyAgent";
// An evicted pod stays listed for days. The pool's status gives the eviction as the reason for a
// missing agent only for this long.
constexpr absl::Duration kEvictionMemory = absl::Minutes(30);

// Returns the problem of the newest pod that has one, since that pod runs the latest spec.
std::optional<StartProblem> PodsProblem(const ModelPool& pool, const StatusInput& input,
                                        bool short_of_agents, absl::Time now) {
  const auto counts = [&](const AgentPod& pod) {
    if (!pod.problem || pod.stops_by) return false;
    if (pod.ended) {
      return pod.problem->reason == "Evicted" && short_of_agents &&
             now - pod.changed < kEvictionMemory;
    }
    return !(pod.no_room_since && input.making_room);
  };
  const AgentPod* newest = nullptr;
  for (const AgentPod& pod : pool.pods) {
    if (counts(pod) && (!newest || pod.created > newest->created)) newest = &pod;
  }
  if (newest == nullptr) return std::nullopt;
  StartProblem problem = {newest->problem->reason, newest->name + ": " + newest->problem->message};
  if (problem.reason == "Unschedulable" && pool.replicas == 1 && !short_of_agents) {
    problem.message +=
        " The old agent goes on serving; strategy.type Recreate would stop it first.";
  }
  return problem;
}

Condition LookingUp(const ModelPool& pool) {
  const bool inspecting = pool.awaits_inspection();
  const std::string& subject = inspecting ? pool.inspection_subject : pool.hub_source;
  for (const AgentPod& pod : pool.resolvers) {
    // The refusal of an earlier spec says nothing of the present one.
    if (!pod.problem || pod.stops_by || (pod.refuses_model() && pod.subject != subject)) continue;
    const std::string about = pod.refuses_model() ? pool.model + " cannot be served" : pod.name;
    return {"Ready", false, pod.problem->reason, about + ": " + pod.problem->message};
  }
  if (inspecting) return {"Ready", false, kInspecting, "reading the config of " + pool.model};
  return {"Ready", false, kResolving, "looking up the commit of " + pool.hub_source};
}

Condition Ready(const ModelPool& pool, const StatusInput& input, const PoolStatus& status,
                absl::Time now) {
  if (pool.awaits_lookup() && !input.refusal) {
    if (pool.replicas > 0) return LookingUp(pool);
    if (status.replicas == 0) return {"Ready", true, kScaledToZero, "agents: 0 ready, 0 wanted"};
  }
  const std::optional<Rollout>& rollout = input.rollout;
  const bool current = rollout && rollout->observed && rollout->wanted == pool.replicas;
  for (const std::optional<StartProblem>& problem :
       {input.refusal, current ? rollout->problem : std::nullopt,
        PodsProblem(pool, input, status.ready_replicas < pool.replicas, now)}) {
    if (problem) return {"Ready", false, problem->reason, problem->message};
  }
  const std::string count =
      fmt::format("agents: {} ready, {} wanted", status.ready_replicas, pool.replicas);
  if (rollout && rollout->updated < rollout->total) return {"Ready", false, kUpdating, count};
  if (status.replicas > pool.replicas) return {"Ready", false, kScalingDown, count};
  if (status.ready_replicas < pool.replicas) return {"Ready", false, kStarting, count};
  if (!current || rollout->updated != pool.replicas) return {"Ready", false, kUpdating, count};
  return {"Ready", true, pool.replicas == 0 ? kScaledToZero : "Ready", count};
}

Condition Available(const ModelPool& pool, const PoolStatus& status) {
  if (status.ready_replicas > 0) return {"Available", true, "Serving", "an agent takes requests"};
  return {"Available", false, pool.replicas == 0 ? kScaledToZero : kNoReadyAgent,
          "requests wait for an agent, for up to maxWait"};
}

Condition Autoscaling(const ModelPool& pool) {
  if (pool.scales_itself()) return {"Autoscaling", true, "Active", "the operator sets replicas"};
  return {"Autoscaling", false, "OtherScaler",
          fmt::format("the HorizontalPodAutoscaler {} targets this pool, so spec.autoscaling is "
                      "ignored; remove one of them",
                      pool.hpa_name)};
}

Condition CrdCurrent(int revision) {
  if (revision >= kSchemaRevision) return {"CrdCurrent", true, "Current", ""};
  return {"CrdCurrent", false, "StaleCrd",
          fmt::format("the CRD is at revision {} and this operator expects {}, so newer fields are "
                      "refused or dropped; run: helm show crds CHART | kubectl apply --server-side "
                      "--force-conflicts -f -",
                      revision, kSchemaRevision)};
}

}  // namespace

PoolStatus ComputePoolStatus(const ModelPool& pool, const StatusInput& input, absl::Time now) {
  PoolStatus status;
  status.observed_generation = pool.generation;
  for (const AgentPod& pod : pool.pods) {
    status.replicas += pod.active();
    status.ready_replicas += pod.active() && pod.ready;
  }
  status.updated_replicas = input.rollout ? input.rollout->updated : 0;
  status.warm_nodes = WarmNodes(pool);
  // Until a new revision is resolved, the agents stay on the old commit.
  status.resolution = pool.awaits_resolution() ? pool.status.resolution : pool.resolution;
  if (pool.inspection) status.sizes = pool.inspection->sizes;
  if (pool.awaits_lookup()) status.sizes = pool.status.sizes;

  status.conditions = {Ready(pool, input, status, now), Available(pool, status)};
  if (pool.autoscaling) status.conditions.push_back(Autoscaling(pool));
  if (input.crd_revision) status.conditions.push_back(CrdCurrent(*input.crd_revision));
  for (Condition& condition : status.conditions) {
    const auto before = std::ranges::find(pool.status.conditions, condition.type, &Condition::type);
    const bool same = before != pool.status.conditions.end() && before->holds == condition.holds;
    condition.since = same ? before->since : now;
  }
  return status;
}

bool IsWarningCondition(const Condition& condition) {
  for (const char* passing : {kResolving, kInspecting, kStarting, kUpdating, kScalingDown,
                              kScaledToZero, kNoReadyAgent}) {
    if (condition.reason == passing) return false;
  }
  return !condition.holds;
}

}  // namespace rekindle
