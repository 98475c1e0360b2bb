#include "controller/operator/observe.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "controller/operator/inspection.h"
#include "controller/operator/resolved_revision.h"
#include "core/base/units.h"
#include "core/prices.h"

namespace rekindle {
namespace {

using kube::At;
using kube::FindBy;
using kube::Has;
using kube::IntegerAt;
using kube::Json;
using kube::TextAt;
using kube::TimeAt;

int CountAt(const Json& root, kube::JsonPath path, int fallback = 0) {
  return static_cast<int>(IntegerAt(root, path, fallback));
}

const Json& ConditionOf(const Json& object, const std::string& type) {
  return FindBy(At(object, {"status", "conditions"}), "type", type);
}

PoolStatus ObserveStatus(const Json& status) {
  PoolStatus result;
  result.observed_generation = IntegerAt(status, {"observedGeneration"});
  result.replicas = CountAt(status, {"replicas"});
  result.ready_replicas = CountAt(status, {"readyReplicas"});
  result.updated_replicas = CountAt(status, {"updatedReplicas"});
  result.warm_nodes = kube::TextsAt(status, {"warmNodes"});
  if (Has(status, {"commit"})) {
    result.resolution = {TextAt(status, {"resolvedFrom"}), TextAt(status, {"commit"}),
                         IntegerAt(status, {"modelBytes"})};
  }
  result.sizes = {IntegerAt(status, {"weightBytes"}), IntegerAt(status, {"kvBytesPerToken"})};
  kube::ForEach(status, {"conditions"}, [&](const Json& one) {
    result.conditions.push_back({TextAt(one, {"type"}), TextAt(one, {"status"}) == "True",
                                 TextAt(one, {"reason"}), TextAt(one, {"message"}),
                                 TimeAt(one, {"lastTransitionTime"}).value_or(absl::UnixEpoch())});
  });
  return result;
}

double SharedDollarsPerSecond(const Json& spec) {
  const auto price = [&](kube::JsonPath path) {
    double dollars = 0;
    return absl::SimpleAtod(TextAt(spec, path), &dollars) ? dollars : 0;
  };
  const Prices prices = {
      .shared_tib_month = price({"prices", "sharedTiBMonth"}),
      .buy_shared_tib = price({"prices", "purchase", "sharedTiB"}),
      .lifetime_years = 1.0 * CountAt(spec, {"prices", "purchase", "lifetimeYears"}, 3)};
  const int64_t bytes = ParseSize(TextAt(spec, {"cache", "shared", "size"})).value_or(0);
  return prices.DollarsPerSecond({.shared_bytes = bytes}, 0).total();
}

// The kubelet keeps the end of a failed container's log, whose last line gives the reason.
std::string LastLine(std::string log) {
  absl::StripAsciiWhitespace(&log);
  return log.substr(log.rfind('\n') + 1);
}

// Returns how a container ended, now or before its latest restart. It is null if it never has.
const Json& LastEnd(const Json& status) {
  return At(status, {Has(status, {"state", "terminated"}) ? "state" : "lastState", "terminated"});
}

std::optional<StartProblem> ContainerProblem(const Json& status) {
  const std::string name = TextAt(status, {"name"});
  const std::string waiting = TextAt(status, {"state", "waiting", "reason"});
  if (waiting.find("Image") != std::string::npos) {
    return StartProblem{"ImageUnavailable", TextAt(status, {"state", "waiting", "message"})};
  }
  if (waiting.starts_with("CreateContainer")) {
    return StartProblem{waiting, TextAt(status, {"state", "waiting", "message"})};
  }
  if (kube::TrueAt(status, {"ready"})) return std::nullopt;
  const Json& end = LastEnd(status);
  if (TextAt(end, {"reason"}) == "OOMKilled") {
    return StartProblem{
        "OutOfMemory",
        fmt::format("container {} ran out of memory; lower cache.host.size, or give it "
                    "more through podTemplate",
                    name)};
  }
  const int64_t code = IntegerAt(end, {"exitCode"});
  if (code == 0) return std::nullopt;
  return StartProblem{"AgentFailed", fmt::format("container {} exited with {}: {}", name, code,
                                                 LastLine(TextAt(end, {"message"})))};
}

bool IsAbout(const Json& event, const Json& pod) {
  return TextAt(event, {"involvedObject", "uid"}) == TextAt(pod, {"metadata", "uid"});
}

std::optional<StartProblem> PodProblem(const Json& pod, std::span<const kube::Object> events) {
  if (TextAt(pod, {"status", "phase"}) == "Failed" && Has(pod, {"status", "reason"})) {
    return StartProblem{"Evicted", fmt::format("{}: {}", TextAt(pod, {"status", "reason"}),
                                               TextAt(pod, {"status", "message"}))};
  }
  if (const Json& scheduled = ConditionOf(pod, "PodScheduled");
      TextAt(scheduled, {"reason"}) == "Unschedulable") {
    return StartProblem{"Unschedulable", TextAt(scheduled, {"message"})};
  }
  std::optional<StartProblem> problem;
  for (const char* list : {"initContainerStatuses", "containerStatuses"}) {
    kube::ForEach(pod, {"status", list}, [&](const Json& status) {
      if (!problem) problem = ContainerProblem(status);
    });
  }
  if (problem || TextAt(ConditionOf(pod, "PodReadyToStartContainers"), {"status"}) == "True") {
    return problem;
  }
  for (const kube::Object& event : events) {
    if (!IsAbout(*event, pod)) continue;
    const std::string reason = TextAt(*event, {"reason"});
    if (reason == "FailedAttachVolume") return StartProblem{reason, TextAt(*event, {"message"})};
    if (reason == "FailedMount") {
      problem = StartProblem{"FailedMount", TextAt(*event, {"message"})};
    }
  }
  return problem;
}

// Returns whether a node is on its way for the pod. The first event reason below is the Cluster
// Autoscaler's, and the second is Karpenter's.
bool NodeIsAnnounced(const Json& pod, std::span<const kube::Object> events) {
  return !TextAt(pod, {"status", "nominatedNodeName"}).empty() ||
         std::ranges::any_of(events, [&](const kube::Object& event) {
           const std::string reason = TextAt(*event, {"reason"});
           return (reason == "TriggeredScaleUp" || reason == "Nominated") && IsAbout(*event, pod);
         });
}

void ObserveNeeds(const Json& spec, AgentPod& pod) {
  pod.node_constraints = kube::Serialize(At(spec, {"nodeSelector"})) +
                         kube::Serialize(At(spec, {"affinity", "nodeAffinity", kRequiredTerms})) +
                         kube::Serialize(At(spec, {"tolerations"}));
  kube::ForEach(spec, {"containers"}, [&](const Json& container) {
    const Json& requests = At(container, {"resources", "requests"});
    for (const std::string& resource : kube::KeysAt(requests, {})) {
      pod.requests[resource] += kube::QuantityAt(requests, {resource.c_str()});
    }
  });
  if (Has(FindBy(At(spec, {"volumes"}), "name", kNodeShareVolume), {})) {
    const auto gpus = pod.requests.find(kGpuResource);
    pod.node_weight = gpus == pod.requests.end() ? 1 : std::max(1.0, gpus->second);
  }
}

// Reads what a resolver or an inspector has found. `end` is how its container ended.
void ObserveAnswer(const Json& annotations, const Json& end, AgentPod& pod) {
  // The program exits with this code if it does not know a command or a flag.
  constexpr int kWrongCommandLine = 2;
  const bool inspects = Has(annotations, {kSubjectAnnotation});
  pod.subject = TextAt(annotations, {inspects ? kSubjectAnnotation : kSourceAnnotation});
  const int64_t code = IntegerAt(end, {"exitCode"}, -1);
  // An image from before `rekindle inspect` serves its pool without sizes.
  if (inspects && code == kWrongCommandLine) pod.inspection = Inspection{pod.subject};
  if (code != 0) return;
  const std::string message = TextAt(end, {"message"});
  if (message.starts_with(kRefusalPrefix)) {
    pod.problem = {kModelRefused, LastLine(message.substr(kRefusalPrefix.size()))};
  } else if (inspects) {
    pod.inspection = ParseInspection(pod.subject, message);
  } else {
    pod.resolution = ParseResolution(pod.subject, message);
  }
}

std::string HubSource(const Json& model) {
  const std::string id = TextAt(model, {"id"});
  if (id.empty()) return "";
  const std::string revision = TextAt(model, {"revision"});
  const std::string refresh = TextAt(model, {"refresh"});
  return id + "@" + (revision.empty() ? "main" : revision) + (refresh.empty() ? "" : "#" + refresh);
}

}  // namespace

absl::Duration DurationAt(const Json& root, kube::JsonPath path, absl::Duration fallback) {
  return ParseTime(TextAt(root, path)).value_or(fallback);
}

ModelPool ObservePool(const kube::Object& object, const Release& release) {
  const Json& spec = At(*object, {"spec"});
  ModelPool pool;
  pool.object = object;
  pool.ns = TextAt(*object, {"metadata", "namespace"});
  pool.name = kube::NameOf(*object);
  pool.key = release.PoolKey(pool.ns, pool.name);
  pool.uid = TextAt(*object, {"metadata", "uid"});
  pool.generation = IntegerAt(*object, {"metadata", "generation"});
  pool.deleting = Has(*object, {"metadata", "deletionTimestamp"});

  const std::string id = TextAt(spec, {"model", "id"});
  pool.model = id.empty() ? TextAt(spec, {"model", "path"}) : id;
  pool.hub_source = HubSource(At(spec, {"model"}));
  pool.model_names = kube::TextsAt(spec, {"servedModelNames"});
  if (pool.model_names.empty()) {
    pool.model_names = {pool.name};
    if (!id.empty() && id != pool.name) pool.model_names.push_back(id);
  }
  pool.replicas = CountAt(spec, {"replicas"}, 1);
  if (Has(spec, {"autoscaling"})) {
    const int min = CountAt(spec, {"autoscaling", "minReplicas"}, 1);
    pool.autoscaling = {min, std::max(min, CountAt(spec, {"autoscaling", "maxReplicas"}))};
  }
  const bool on_gpu = IntegerAt(spec, {"gpusPerAgent"}) > 0;
  pool.target_itl = DurationAt(spec, {"slo", "itl"}, absl::Milliseconds(on_gpu ? 50 : 200));
  pool.scale_down_delay = DurationAt(spec, {"scaleDownDelay"}, pool.scale_down_delay);
  pool.max_wait = DurationAt(spec, {"maxWait"}, pool.max_wait);
  pool.nodes_stay_warm = Has(spec, {"cache", "nvme", "volume", "hostPath"});
  pool.shared_dollars_per_s = SharedDollarsPerSecond(spec);
  pool.status = ObserveStatus(At(*object, {"status"}));
  return pool;
}

AgentPod ObservePod(const kube::Object& object, const Release& release,
                    std::span<const kube::Object> events) {
  const Json& metadata = At(*object, {"metadata"});
  AgentPod pod;
  pod.object = object;
  pod.name = kube::NameOf(*object);
  pod.is_resolver = Has(metadata, {"labels", kResolverLabel});
  pod.pool_key =
      release.PoolKey(TextAt(metadata, {"namespace"}),
                      TextAt(metadata, {"labels", pod.is_resolver ? kResolverLabel : kPoolLabel}));
  pod.revision = TextAt(metadata, {"labels", "pod-template-hash"});
  pod.created = TimeAt(metadata, {"creationTimestamp"}).value_or(absl::UnixEpoch());
  pod.stops_by = TimeAt(metadata, {"deletionTimestamp"});
  pod.marked_for_scale_down = TextAt(metadata, {"annotations", kDeletionCost}).starts_with('-');
  pod.node = TextAt(*object, {"spec", "nodeName"});
  pod.gated = Has(FindBy(At(*object, {"spec", "schedulingGates"}), "name", kPlacementGate), {});
  ObserveNeeds(At(*object, {"spec"}), pod);
  if (Has(metadata, {"annotations", kNodeShareAnnotation})) {
    pod.node_share = TextAt(metadata, {"annotations", kNodeShareAnnotation});
  }

  const std::string phase = TextAt(*object, {"status", "phase"});
  pod.ended = phase == "Succeeded" || phase == "Failed";
  pod.address = TextAt(*object, {"status", "podIP"});
  pod.ready = TextAt(ConditionOf(*object, "Ready"), {"status"}) == "True";
  // `listening` does not depend on readiness. A draining agent is unready but still has streams,
  // and so is an agent whose node has only lost the API server. The fleet finds out for itself
  // which agents answer.
  const Json& agent = FindBy(At(*object, {"status", "containerStatuses"}), "name", kAgentContainer);
  pod.running = !pod.is_resolver && !pod.ended && Has(agent, {"state", "running"});
  pod.should_connect =
      pod.running && !pod.address.empty() && (kube::TrueAt(agent, {"started"}) || pod.stops_by);

  if (!pod.ready) pod.problem = PodProblem(*object, events);
  if (pod.is_resolver) ObserveAnswer(At(metadata, {"annotations"}), LastEnd(agent), pod);
  if (pod.problem && pod.problem->reason == "Unschedulable") {
    pod.no_room_since = TimeAt(ConditionOf(*object, "PodScheduled"), {"lastTransitionTime"});
    pod.node_announced = NodeIsAnnounced(*object, events);
  }
  // Only the middle of the message is matched. It begins with "Multi-Attach error" or "Waiting for
  // detach", depending on the version of Kubernetes.
  if (pod.problem && pod.problem->reason == "FailedAttachVolume" &&
      absl::StrContains(pod.problem->message, "Volume is already")) {
    pod.no_room_since = pod.created;
  }
  pod.changed = TimeAt(ConditionOf(*object, "Ready"), {"lastTransitionTime"}).value_or(pod.created);
  return pod;
}

Rollout ObserveRollout(const Json& deployment) {
  Rollout rollout;
  rollout.wanted = CountAt(deployment, {"spec", "replicas"});
  rollout.observed = IntegerAt(deployment, {"status", "observedGeneration"}) >=
                     IntegerAt(deployment, {"metadata", "generation"});
  rollout.updated = CountAt(deployment, {"status", "updatedReplicas"});
  rollout.total = CountAt(deployment, {"status", "replicas"});
  if (const Json& failure = ConditionOf(deployment, "ReplicaFailure");
      TextAt(failure, {"status"}) == "True") {
    rollout.problem = {"PodRefused", TextAt(failure, {"message"})};
    if (rollout.problem->message.find("exceeded quota") != std::string::npos) {
      rollout.over_quota_since = TimeAt(failure, {"lastTransitionTime"});
    }
  }
  return rollout;
}

}  // namespace rekindle
