#include "controller/operator/pool_reconciler.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "controller/operator/inspection.h"
#include "controller/operator/manifests.h"
#include "controller/operator/observe.h"
#include "controller/operator/pool_status.h"
#include "controller/operator/resolved_revision.h"
#include "core/base/clock.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

constexpr char kManager[] = "rekindle-operator";
// Objects that no informer watches are applied again this often, in case someone has changed them.
constexpr absl::Duration kReapplyPeriod = absl::Minutes(5);
// The time that a watch may take to show what we have written.
constexpr absl::Duration kWatchLag = absl::Seconds(2);
// The scheduler tries a waiting pod again within 10 s of room coming free. So for this long after
// an old agent has stopped, a pod that fits no node is not reported as a problem.
constexpr absl::Duration kSchedulerLag = absl::Seconds(15);
// A pool counts as serving until none of its agents has been connected for this long.
constexpr absl::Duration kContactMemory = absl::Seconds(20);

// Returns whether a write failed because the object has changed or gone since we read it. The
// informer will soon show that.
bool IsStale(const Status& status) { return absl::IsAborted(status) || absl::IsNotFound(status); }

int64_t GenerationOf(const kube::Object& object) {
  return kube::IntegerAt(*object, {"metadata", "generation"});
}

std::string UidOf(const kube::Object& object) { return kube::TextAt(*object, {"metadata", "uid"}); }

std::optional<Rollout> RolloutOf(const kube::Object& deployment) {
  if (!deployment) return std::nullopt;
  return ObserveRollout(*deployment);
}

// Returns whether a resolver or an inspector holds an answer that is not yet recorded elsewhere.
bool HoldsOnlyAnswer(const ModelPool& pool, const AgentPod& pod) {
  return (pod.resolution && pod.resolution == pool.resolution && !RecordedResolution(pool)) ||
         (pod.inspection && pod.inspection == pool.inspection && !RecordedInspection(pool));
}

// Returns whether a pool's Deployment must be updated without an inspection, because the inspector
// cannot run. A quota or a volume that only one pod can have would otherwise block every update.
// `made` is the result of creating the inspector.
bool MustSkipInspection(const ModelPool& pool, const Status& made, absl::Time now) {
  if (!pool.awaits_inspection() || !pool.deployment) return false;
  return absl::IsPermissionDenied(made) || absl::IsInvalidArgument(made) ||
         InspectorIsCrowdedOut(pool, now);
}

}  // namespace

void PoolReconciler::Reconcile(const ModelPool& pool, const ReconcileContext& context) {
  if (pool.deleting) return;
  if (!context.state.agents.empty()) last_contact_ = MonotonicNow();
  if (MonotonicNow() < retry_at_ && pool.generation == failed_generation_) return;
  const Status status = Act(pool, context);
  if (status.ok() || IsStale(status)) {
    backoff_.Reset();
    logged_ = OkStatus();
    return;
  }
  if (std::exchange(logged_, status) != status) {
    LogWarning("pool {}: {}", pool.key, Message(status));
  }
  retry_at_ = MonotonicNow() + backoff_.Next();
  failed_generation_ = pool.generation;
}

Status PoolReconciler::Act(ModelPool pool, const ReconcileContext& context) {
  // Only the replica that holds a request knows of it, so any replica may scale a pool up from
  // zero.
  if (pool.scales_itself() && pool.replicas == 0 && context.state.held_requests > 0) {
    return Scale(pool, std::max(1, pool.autoscaling->min), "a request is waiting");
  }
  if (!context.leading) {
    applied_.clear();
    return OkStatus();
  }
  if (pool.scales_itself() && context.desired_agents) {
    const int replicas =
        std::clamp(*context.desired_agents, pool.autoscaling->min, pool.autoscaling->max);
    if (replicas != pool.replicas) return Scale(pool, replicas, "to follow the load");
  }

  const absl::Time now = absl::Now();
  const PoolPlan plan = PlanPool(pool, RolloutOf(NewestDeployment(pool)), context.state.agents, now,
                                 /*serving=*/MonotonicNow() - last_contact_ < kContactMemory);
  Status done = PatchPods(pool, plan, context.node_weights);
  done.Update(ApplyObjects(pool, plan, context.tokens));
  Status looked_up = KeepResolver(pool, now);
  if (MustSkipInspection(pool, looked_up, now)) {
    LogWarning("pool {}: its inspector cannot run, so it goes on without an inspection", pool.key);
    pool.inspection = Inspection{pool.inspection_subject, pool.assumed_sizes};
    looked_up = ApplyObjects(pool, plan, context.tokens);
  }
  done.Update(looked_up);
  if (absl::IsUnavailable(done) || IsStale(done)) return done;

  for (const AgentPod& pod : pool.pods) {
    if (pod.stops_by && now < *pod.stops_by) last_stopping_ = now;
  }
  StatusInput input = {RolloutOf(NewestDeployment(pool)), std::nullopt, context.crd_revision,
                       now - last_stopping_ < kSchedulerLag};
  if (!done.ok()) {
    const bool of_resolver = pool.awaits_lookup() && absl::IsPermissionDenied(done);
    input.refusal = {of_resolver ? "PodRefused" : "SpecRefused", std::string(Message(done))};
  }
  // If the present spec cannot be applied yet, the Deployment with the previous one is still
  // scaled. But during a lookup it is not scaled up from zero, since its agents would soon be
  // replaced, or would refuse their model.
  const bool spec_is_old =
      pool.awaits_lookup() ? input.rollout && input.rollout->wanted > 0 : !done.ok();
  if (spec_is_old && input.rollout && input.rollout->wanted != plan.replicas) {
    const std::string path = kube::kDeployments.Path(pool.ns, pool.deployment_name());
    RETURN_IF_ERROR(client_.Patch(path, {{"spec", {{"replicas", plan.replicas}}}}).status());
  }
  RETURN_IF_ERROR(WriteStatus(pool, ComputePoolStatus(pool, input, now)));
  return done;
}

Status PoolReconciler::Scale(const ModelPool& pool, int replicas, const char* cause) {
  const std::string path = kModelPools.Path(pool.ns, pool.name) + "/scale";
  RETURN_IF_ERROR(client_.Patch(path, ScalePatch(pool, replicas)).status());
  Announce(pool, false, "Scaled",
           fmt::format("from {} to {} agents: {}", pool.replicas, replicas, cause));
  return OkStatus();
}

Status PoolReconciler::PatchPods(const ModelPool& pool, const PoolPlan& plan,
                                 const NodeWeights& weights) {
  Status first_failure;
  const auto patch = [&](const AgentPod* pod, const kube::Json& change) {
    const Status status = client_.Patch(kube::kPods.Path(pool.ns, pod->name), change).status();
    if (!IsStale(status)) first_failure.Update(status);
  };
  for (const AgentPod* pod : plan.mark) patch(pod, DeletionCostPatch(true));
  for (const AgentPod* pod : plan.unmark) patch(pod, DeletionCostPatch(false));
  for (const AgentPod* pod : plan.ungate) patch(pod, UngatePatch(*pod, plan.preferred_nodes));
  for (const AgentPod& pod : pool.pods) {
    const std::string share = NodeShare(pod, weights);
    if (share != pod.node_share) patch(&pod, NodeSharePatch(share));
  }
  return first_failure;
}

Status PoolReconciler::KeepResolver(const ModelPool& pool, absl::Time now) {
  kube::Json wanted;
  if (pool.awaits_resolution() && pool.replicas > 0) {
    RETURN_IF_ERROR(ResolverPod(release_, pool, wanted));
  } else if (pool.awaits_inspection()) {
    RETURN_IF_ERROR(InspectorPod(release_, pool, wanted));
  }
  bool missing = !wanted.is_null();
  for (const AgentPod& pod : pool.resolvers) {
    const bool is_wanted = pod.name == kube::NameOf(wanted);
    missing &= !is_wanted;
    const bool must_retry = MustRepeatLookup(pool, pod, now);
    if (pod.stops_by || HoldsOnlyAnswer(pool, pod) || (is_wanted && !must_retry)) continue;
    const Status deleted = client_.Delete(kube::kPods.Path(pool.ns, pod.name));
    if (!IsStale(deleted)) RETURN_IF_ERROR(deleted);
  }
  if (!missing) return OkStatus();
  const Status created = client_.Create(kube::kPods.Path(pool.ns), wanted).status();
  return IsStale(created) ? OkStatus() : created;
}

Status PoolReconciler::ApplyObjects(const ModelPool& pool, const PoolPlan& plan,
                                    const AgentTokens& tokens) {
  if (pool.ns != release_.ns) {
    // The pools of a namespace share the Secret with the copied tokens. Each applies it as a field
    // manager of its own, so that each adds itself to the Secret's owners.
    RETURN_IF_ERROR(Apply(kube::kSecrets.Path(pool.ns, release_.ClusterTokenIn(pool.ns).secret),
                          TokenCopy(release_, pool, tokens),
                          fmt::format("{}-{}", kManager, pool.name)));
  }
  if (pool.awaits_lookup()) return OkStatus();
  const std::string name = pool.deployment_name();
  kube::Json deployment;
  RETURN_IF_ERROR(AgentDeployment(release_, pool, plan, deployment));
  RETURN_IF_ERROR(Apply(kube::kDeployments.Path(pool.ns, name), deployment, kManager));
  return Apply(kube::kDisruptionBudgets.Path(pool.ns, name), DisruptionBudget(release_, pool),
               kManager);
}

Status PoolReconciler::Apply(const std::string& path, const kube::Json& object,
                             const std::string& manager) {
  std::string manifest = kube::Serialize(object);
  const auto last = applied_.find(path);
  if (last != applied_.end() && last->second.manifest == manifest &&
      MonotonicNow() - last->second.time < kReapplyPeriod) {
    return OkStatus();
  }
  applied_.erase(path);  // A write that fails may still have happened.
  ASSIGN_OR_RETURN(kube::Object result,
                   client_.Apply(path, object, manager, kube::OnConflict::kForce));
  applied_[path] = {std::move(manifest), std::move(result), MonotonicNow()};
  return OkStatus();
}

kube::Object PoolReconciler::NewestDeployment(const ModelPool& pool) {
  const kube::Object& watched = pool.deployment;
  const auto last = applied_.find(kube::kDeployments.Path(pool.ns, pool.deployment_name()));
  if (last == applied_.end()) return watched;
  const kube::Object& written = last->second.result;
  if (watched && UidOf(watched) == UidOf(written)) {
    if (GenerationOf(watched) < GenerationOf(written)) return written;
    if (GenerationOf(watched) == GenerationOf(written)) return watched;
  } else if (MonotonicNow() - last->second.time < kWatchLag) {
    return written;
  }
  applied_.erase(last);  // Someone else has changed or deleted it.
  return watched;
}

Status PoolReconciler::WriteStatus(const ModelPool& pool, const PoolStatus& status) {
  if (status == pool.status) return OkStatus();
  const std::string path = kModelPools.Path(pool.ns, pool.name) + "/status";
  RETURN_IF_ERROR(client_.Patch(path, StatusPatch(release_, pool, status)).status());
  for (const Condition& condition : status.conditions) {
    const bool known = std::ranges::any_of(pool.status.conditions, [&](const Condition& old) {
      return old.type == condition.type && old.reason == condition.reason;
    });
    if (!known &&
        (IsWarningCondition(condition) || (condition.type == "Ready" && condition.holds))) {
      Announce(pool, IsWarningCondition(condition), condition.reason, condition.message);
    }
  }
  return OkStatus();
}

void PoolReconciler::Announce(const ModelPool& pool, bool warning, const std::string& reason,
                              const std::string& message) {
  LogLine(warning ? LogLevel::kWarning : LogLevel::kInfo,
          fmt::format("pool {}: {}: {}", pool.key, reason, message));
  const kube::Json event = PoolEvent(pool, warning, reason, message, absl::Now());
  if (const auto made = client_.Create(kube::kEvents.Path(pool.ns), event); !made.ok()) {
    LogWarning("cannot record that as an Event: {}", Message(made.status()));
  }
}

}  // namespace rekindle
