#include "controller/operator/informer_cache.h"

#include "absl/strings/numbers.h"
#include "controller/operator/inspection.h"
#include "controller/operator/manifests.h"
#include "controller/operator/observe.h"
#include "controller/operator/resolved_revision.h"

namespace rekindle {
namespace {

using kube::TextAt;

// The operator needs warnings, and the normal events of node autoscalers. A field selector has no
// "or", so this one instead leaves out the events that every pod has.
constexpr char kPodEvents[] =
    "involvedObject.kind=Pod,reason!=Scheduled,reason!=Pulling,reason!=Pulled,reason!=Created,"
    "reason!=Started,reason!=Killing";

std::string ScalerOf(const ModelPool& pool, const std::vector<kube::Object>& autoscalers) {
  for (const kube::Object& autoscaler : autoscalers) {
    const kube::Json& target = kube::At(*autoscaler, {"spec", "scaleTargetRef"});
    if (TextAt(target, {"kind"}) == "ModelPool" && TextAt(target, {"name"}) == pool.name) {
      return kube::NameOf(*autoscaler);
    }
  }
  return "";
}

}  // namespace

InformerCache::InformerCache(const kube::Client& client, const Release& release,
                             const std::function<void()>& on_change)
    : release_(release) {
  const std::string agents = AgentSelector(release);
  for (const std::string& ns : release.namespaces) {
    informers_.emplace_back(new NamespaceInformers{
        {client, {kModelPools.Path(ns)}, on_change},
        {client, {kube::kPods.Path(ns), agents}, on_change},
        {client, {kube::kDeployments.Path(ns), agents}, on_change},
        {client, {kube::kAutoscalers.Path(ns)}, on_change},
        {client, {.path = kube::kEvents.Path(ns), .fields = kPodEvents}, on_change}});
  }
  if (release.checks_crd) {
    crd_.emplace(client,
                 kube::ListOptions{.path = kube::kCrds.Path(""),
                                   .fields = fmt::format("metadata.name={}", kCrdName)},
                 on_change);
  }
}

std::vector<std::string> InformerCache::Unread() const {
  std::vector<std::string> unread;
  for (size_t i = 0; i < informers_.size(); ++i) {
    if (!informers_[i]->listed()) unread.push_back(release_.namespaces[i]);
  }
  return unread;
}

std::vector<AgentPod> InformerCache::Pods() const {
  std::vector<AgentPod> pods;
  for (const std::unique_ptr<NamespaceInformers>& ns : informers_) {
    const std::vector<kube::Object> events = ns->events.Objects();
    for (const kube::Object& pod : ns->pods.Objects()) {
      pods.push_back(ObservePod(pod, release_, events));
    }
  }
  return pods;
}

std::vector<ModelPool> InformerCache::Pools() const {
  std::map<std::string, std::vector<AgentPod>> pods;
  for (AgentPod& pod : Pods()) pods[pod.pool_key].push_back(std::move(pod));
  std::vector<ModelPool> pools;
  for (const std::unique_ptr<NamespaceInformers>& ns : informers_) {
    if (!ns->listed()) continue;
    const std::vector<kube::Object> autoscalers = ns->autoscalers.Objects();
    for (const kube::Object& object : ns->pools.Objects()) {
      ModelPool& pool = pools.emplace_back(ObservePool(object, release_));
      for (AgentPod& pod : pods[pool.key]) {
        (pod.is_resolver ? pool.resolvers : pool.pods).push_back(std::move(pod));
      }
      pool.deployment = ns->deployments.Find(pool.deployment_name());
      pool.resolution = KnownResolution(pool);
      FindInspection(release_, pool);
      pool.hpa_name = ScalerOf(pool, autoscalers);
    }
  }
  return pools;
}

std::optional<int> InformerCache::CrdRevision() const {
  const kube::Object crd = crd_ ? crd_->Find(kCrdName) : nullptr;
  if (!crd) return std::nullopt;
  const std::string text =
      TextAt(*crd, {"metadata", "annotations", "rekindle.dev/schema-revision"});
  int revision = 0;
  return absl::SimpleAtoi(text, &revision) ? revision : 0;
}

}  // namespace rekindle
