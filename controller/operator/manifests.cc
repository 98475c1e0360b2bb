#include "controller/operator/manifests.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "controller/operator/agent_template.h"
#include "controller/operator/inspection.h"
#include "controller/operator/resolved_revision.h"
#include "core/base/sha256.h"

namespace rekindle {
namespace {

using kube::At;
using kube::Json;
using kube::TextAt;

std::map<std::string, std::string> ReleaseLabels(const Release& release) {
  return {{"app.kubernetes.io/name", "rekindle"},
          {"app.kubernetes.io/instance", release.name},
          {"app.kubernetes.io/component", "agent"}};
}

std::map<std::string, std::string> PoolLabels(const Release& release, const ModelPool& pool) {
  std::map<std::string, std::string> labels = ReleaseLabels(release);
  labels[kPoolLabel] = pool.name;
  return labels;
}

Json PoolReference(const ModelPool& pool) {
  return {{"apiVersion", kModelPools.api_version},
          {"kind", "ModelPool"},
          {"name", pool.name},
          {"uid", pool.uid}};
}

Json Owned(const kube::Resource& resource, const char* kind, const Release& release,
           const ModelPool& pool) {
  Json owner = PoolReference(pool);
  owner["controller"] = true;
  std::map<std::string, std::string> labels = PoolLabels(release, pool);
  labels.insert(release.labels.begin(), release.labels.end());
  return {{"apiVersion", resource.api_version},
          {"kind", kind},
          {"metadata",
           {{"name", pool.deployment_name()},
            {"labels", labels},
            {"ownerReferences", Json::array({owner})}}}};
}

Json Strategy(const ModelPool& pool, bool surge) {
  Json strategy = {
      {"type", "RollingUpdate"},
      {"rollingUpdate", {{"maxSurge", surge ? 1 : 0}, {"maxUnavailable", surge ? 0 : 1}}}};
  const Json& given = At(*pool.object, {"spec", "strategy"});
  if (TextAt(given, {"type"}) == "Recreate") return given;
  // If only one of maxSurge and maxUnavailable is given, the other's default must let the update
  // proceed, so they are not both 0.
  if (kube::Has(given, {"rollingUpdate"})) {
    const bool no_surge = TextAt(given, {"rollingUpdate", "maxSurge"}).starts_with('0');
    const bool none_missing = TextAt(given, {"rollingUpdate", "maxUnavailable"}).starts_with('0');
    strategy["rollingUpdate"] = {{"maxSurge", none_missing ? 1 : 0},
                                 {"maxUnavailable", no_surge ? 1 : 0}};
    strategy.merge_patch(given);
  }
  return strategy;
}

void Erase(Json& object, std::initializer_list<const char*> fields) {
  if (!object.is_object()) return;
  for (const char* field : fields) object.erase(field);
}

// Calls `change` on each item of the list `field` that is a map. A podTemplate may hold anything.
void ChangeEach(Json& spec, const char* field, const std::function<void(Json&)>& change) {
  if (!At(spec, {field}).is_array()) return;
  for (Json& item : spec[field]) {
    if (item.is_object()) change(item);
  }
}

// While the pool has an agent, its resolver runs on an agent's node and needs no GPU of its own.
// Otherwise it is scheduled just as an agent is, so that it finds the same volumes and runtime.
void PlaceResolver(const Release& release, const ModelPool& pool, Json& spec) {
  Erase(spec, {"topologySpreadConstraints"});
  if (spec.contains("affinity")) Erase(spec["affinity"], {"podAntiAffinity"});
  Json gates = Json::array();
  kube::ForEach(spec, {"schedulingGates"}, [&](const Json& gate) {
    if (TextAt(gate, {"name"}) != kPlacementGate) gates.push_back(gate);
  });
  spec["schedulingGates"] = gates;

  const auto agent = std::ranges::find_if(pool.pods, &AgentPod::holds_a_node);
  if (agent == pool.pods.end()) return;
  Erase(spec, {"affinity", "nodeSelector", "resourceClaims", "tolerations"});
  kube::ForEach(*agent->object, {"spec", "tolerations"},
                [&](const Json& toleration) { spec["tolerations"].push_back(toleration); });
  const Json same_node = {{"topologyKey", "kubernetes.io/hostname"},
                          {"labelSelector", {{"matchLabels", PoolLabels(release, pool)}}}};
  spec["affinity"]["podAffinity"][kRequiredTerms].push_back(same_node);
  ChangeEach(spec, "containers", [](Json& container) {
    if (TextAt(container, {"name"}) != kAgentContainer) return;
    container["resources"] = {{"requests", {{"cpu", "10m"}, {"memory", "64Mi"}}},
                              {"limits", {{"cpu", "500m"}, {"memory", "256Mi"}}}};
  });
}

// Builds a pod from the agents' template that runs one command and ends. `arguments` is given the
// agent's container, and returns the arguments to run instead. The pod is not named yet.
Status LookupPod(const Release& release, const ModelPool& pool,
                 const std::function<std::vector<std::string>(const Json&)>& arguments, Json& pod) {
  RETURN_IF_ERROR(AgentTemplate(release, pool, PoolLabels(release, pool), pod));
  pod.merge_patch(Owned(kube::kPods, "Pod", release, pool));
  pod["metadata"]["labels"].erase(kPoolLabel);
  pod["metadata"]["labels"][kResolverLabel] = pool.name;

  Json& spec = pod["spec"];
  spec["restartPolicy"] = "OnFailure";
  spec["terminationGracePeriodSeconds"] = 1;
  // A pod that holds a refusal is kept, and a sidecar would keep its GPUs taken for ever.
  spec["activeDeadlineSeconds"] = kStartSeconds;
  ChangeEach(spec, "containers", [&](Json& container) {
    Erase(container, {"ports"});
    if (TextAt(container, {"name"}) != kAgentContainer) return;
    Erase(container, {"startupProbe", "readinessProbe", "livenessProbe", "lifecycle",
                      "terminationMessagePath"});
    container["args"] = arguments(container);
  });
  // The pod gets an emptyDir in place of each ephemeral volume, whose claim would be just as empty
  // and slow to provision.
  ChangeEach(spec, "volumes", [](Json& volume) {
    if (volume.erase("ephemeral") > 0) volume["emptyDir"] = Json::object();
  });
  PlaceResolver(release, pool, spec);
  return OkStatus();
}

void NameAfterContent(const std::string& prefix, Json& pod) {
  const std::string hash = Sha256().AddField(kube::Serialize(pod)).FinishHex();
  pod["metadata"]["name"] = fmt::format("{}-{}", prefix, hash.substr(0, 10));
}

Json IfUnchanged(const Json& object) {
  Json patch;
  patch["metadata"]["resourceVersion"] = TextAt(object, {"metadata", "resourceVersion"});
  return patch;
}

}  // namespace

std::string AgentSelector(const Release& release) {
  return absl::StrJoin(ReleaseLabels(release), ",", absl::PairFormatter("="));
}

std::string AgentSelector(const Release& release, const ModelPool& pool) {
  return absl::StrJoin(PoolLabels(release, pool), ",", absl::PairFormatter("="));
}

kube::Object ReferenceTo(const Json& owner) {
  return std::make_shared<const Json>(Json{{"apiVersion", TextAt(owner, {"apiVersion"})},
                                           {"kind", TextAt(owner, {"kind"})},
                                           {"name", kube::NameOf(owner)},
                                           {"uid", TextAt(owner, {"metadata", "uid"})}});
}

Status AgentDeployment(const Release& release, const ModelPool& pool, const PoolPlan& plan,
                       Json& deployment) {
  deployment = Owned(kube::kDeployments, "Deployment", release, pool);
  if (pool.resolution) {
    deployment["metadata"]["annotations"] = {
        {kSourceAnnotation, pool.resolution->source},
        {kResolutionAnnotation, ResolutionText(*pool.resolution)}};
  }
  if (pool.inspection) {
    Json& annotations = deployment["metadata"]["annotations"];
    annotations[kSubjectAnnotation] = pool.inspection->subject;
    annotations[kInspectionAnnotation] = InspectionText(*pool.inspection);
  }
  Json& spec = deployment["spec"];
  spec["replicas"] = plan.replicas;
  spec["selector"]["matchLabels"] = PoolLabels(release, pool);
  spec["strategy"] = Strategy(pool, plan.surge);
  // This gives every controller time to connect to a new agent before the next old one stops.
  spec["minReadySeconds"] = 2;
  spec["progressDeadlineSeconds"] = 2 * kStartSeconds;
  spec["revisionHistoryLimit"] = 2;
  return AgentTemplate(release, pool, PoolLabels(release, pool), spec["template"]);
}

Status ResolverPod(const Release& release, const ModelPool& pool, Json& pod) {
  std::vector<std::string> words = {"download", pool.model, "--resolve-to=/dev/termination-log"};
  const std::string revision = TextAt(*pool.object, {"spec", "model", "revision"});
  if (!revision.empty()) words.push_back(EscapeVariableReferences("--revision=" + revision));
  const auto arguments = [&](const Json&) { return words; };
  RETURN_IF_ERROR(LookupPod(release, pool, arguments, pod));
  pod["metadata"]["annotations"][kSourceAnnotation] = pool.hub_source;
  NameAfterContent(pool.name + "-resolver", pod);
  return OkStatus();
}

Status InspectorPod(const Release& release, const ModelPool& pool, Json& pod) {
  // Beside an agent, the pod has no GPU, and its node may not be one that the present spec asks
  // for.
  const bool has_own_gpus = kube::IntegerAt(*pool.object, {"spec", "gpusPerAgent"}) > 0 &&
                            std::ranges::none_of(pool.pods, &AgentPod::holds_a_node);
  const auto arguments = [&](const Json& agent) {
    std::vector<std::string> words = InspectedFlags(agent);
    words.insert(words.begin(), {"inspect", "--sizes-to=/dev/termination-log"});
    if (has_own_gpus) words.emplace_back("--check-gpus");
    return words;
  };
  RETURN_IF_ERROR(LookupPod(release, pool, arguments, pod));
  pod["metadata"]["annotations"][kSubjectAnnotation] = pool.inspection_subject;
  NameAfterContent(pool.name + "-inspector", pod);
  return OkStatus();
}

Json DisruptionBudget(const Release& release, const ModelPool& pool) {
  Json budget = Owned(kube::kDisruptionBudgets, "PodDisruptionBudget", release, pool);
  budget["spec"] = {{"maxUnavailable", 1},
                    {"unhealthyPodEvictionPolicy", "AlwaysAllow"},
                    {"selector", {{"matchLabels", PoolLabels(release, pool)}}}};
  return budget;
}

Json TokenCopy(const Release& release, const ModelPool& pool, const AgentTokens& tokens) {
  const SecretEntry cluster = release.ClusterTokenIn(pool.ns);
  return {{"apiVersion", "v1"},
          {"kind", "Secret"},
          {"metadata",
           {{"name", cluster.secret},
            {"labels", release.labels},
            {"ownerReferences", Json::array({PoolReference(pool)})}}},
          {"data",
           {{cluster.key, absl::Base64Escape(tokens.cluster)},
            {release.MetricsTokenIn(pool.ns).key, absl::Base64Escape(tokens.metrics)}}}};
}

Json StatusPatch(const Release& release, const ModelPool& pool, const PoolStatus& status) {
  Json conditions = Json::array();
  for (const Condition& condition : status.conditions) {
    conditions.push_back({{"type", condition.type},
                          {"status", condition.holds ? "True" : "False"},
                          {"reason", condition.reason},
                          {"message", condition.message},
                          {"observedGeneration", status.observed_generation},
                          {"lastTransitionTime", kube::Timestamp(condition.since)}});
  }
  Json patch = IfUnchanged(*pool.object);
  patch["status"] = {{"observedGeneration", status.observed_generation},
                     {"model", pool.model},
                     {"replicas", status.replicas},
                     {"readyReplicas", status.ready_replicas},
                     {"updatedReplicas", status.updated_replicas},
                     {"selector", AgentSelector(release, pool)},
                     {"warmNodes", status.warm_nodes},
                     {"conditions", conditions}};
  // In a merge patch, null removes a field.
  const std::optional<ResolvedRevision>& resolution = status.resolution;
  patch["status"]["commit"] = resolution ? Json(resolution->commit) : Json();
  patch["status"]["resolvedFrom"] = resolution ? Json(resolution->source) : Json();
  patch["status"]["modelBytes"] = resolution ? Json(resolution->size_bytes) : Json();
  const auto if_known = [](int64_t size_bytes) {
    return size_bytes > 0 ? Json(size_bytes) : Json();
  };
  patch["status"]["weightBytes"] = if_known(status.sizes.weight_bytes);
  patch["status"]["kvBytesPerToken"] = if_known(status.sizes.kv_bytes_per_token);
  return patch;
}

Json PoolEvent(const ModelPool& pool, bool warning, const std::string& reason,
               const std::string& message, absl::Time now) {
  Json involved = PoolReference(pool);
  involved["namespace"] = pool.ns;
  return {{"metadata", {{"generateName", pool.name + "-"}}},
          {"involvedObject", involved},
          {"type", warning ? "Warning" : "Normal"},
          {"reason", reason},
          {"message", message},
          {"source", {{"component", "rekindle-operator"}}},
          {"count", 1},
          {"firstTimestamp", kube::Timestamp(now)},
          {"lastTimestamp", kube::Timestamp(now)}};
}

Json ScalePatch(const ModelPool& pool, int replicas) {
  Json patch = IfUnchanged(*pool.object);
  patch["spec"]["replicas"] = replicas;
  return patch;
}

Json DeletionCostPatch(bool marked) {
  Json patch;
  patch["metadata"]["annotations"][kDeletionCost] = marked ? Json("-1") : Json();
  return patch;
}

Json NodeSharePatch(const std::string& share) {
  Json patch;
  patch["metadata"]["annotations"][kNodeShareAnnotation] = share;
  return patch;
}

// Removes the pod's scheduling gate, and makes it prefer the warm nodes, which hold the pool's NVMe
// cache. Kubernetes lets a gated pod's node preferences change. Putting them in the template would
// restart every agent whenever the list changes.
Json UngatePatch(const AgentPod& pod, const std::vector<std::string>& warm_nodes) {
  constexpr char kPreferred[] = "preferredDuringSchedulingIgnoredDuringExecution";
  Json patch = IfUnchanged(*pod.object);
  Json& gates = patch["spec"]["schedulingGates"] = Json::array();
  kube::ForEach(*pod.object, {"spec", "schedulingGates"}, [&](const Json& gate) {
    if (TextAt(gate, {"name"}) != kPlacementGate) gates.push_back(gate);
  });
  if (warm_nodes.empty()) return patch;

  Json& terms = patch["spec"]["affinity"]["nodeAffinity"][kPreferred] =
      At(*pod.object, {"spec", "affinity", "nodeAffinity", kPreferred});
  int weight = 100;
  for (const std::string& node : warm_nodes) {
    const Json named = {
        {"key", "metadata.name"}, {"operator", "In"}, {"values", Json::array({node})}};
    terms.push_back({{"weight", weight}, {"preference", {{"matchFields", Json::array({named})}}}});
    weight = std::max(50, weight - 10);
  }
  return patch;
}

}  // namespace rekindle
