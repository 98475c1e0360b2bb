#include "controller/operator/inspection.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "controller/operator/agent_template.h"
#include "core/base/sha256.h"

namespace rekindle {
namespace {

using kube::At;
using kube::Json;
using kube::TextAt;

constexpr std::array kInspectedFlags = {
    "--model=", "--revision=", "--device=", "--kv-type=", "--quantization=", "--max-model-len="};
// How long an inspector may wait for room beside the pool's agents.
constexpr absl::Duration kInspectorPatience = absl::Seconds(30);
constexpr absl::Duration kLookupRetry = absl::Minutes(1);
// This is the longest that Kubernetes waits before it restarts a container that keeps failing.
constexpr absl::Duration kRefusedPathRetry = absl::Minutes(5);

const Json& AgentIn(const Json& pod) {
  return kube::FindBy(At(pod, {"spec", "containers"}), "name", kAgentContainer);
}

std::string ImageAndFlags(const Json& agent) {
  return TextAt(agent, {"image"}) + " " + absl::StrJoin(InspectedFlags(agent), " ");
}

// Returns whether an inspector would find what the agent finds. It would not if the agent is
// started in another way than ours, or if each pod fills a volume of its own with the model.
bool CanBeInspected(const Json& agent, const Json& path_volume) {
  const auto names_model = [](const std::string& flag) { return flag.starts_with("--model="); };
  return !kube::Has(agent, {"command"}) &&
         std::ranges::any_of(InspectedFlags(agent), names_model) &&
         !path_volume.contains("emptyDir") && !path_volume.contains("ephemeral");
}

// Returns the volume that holds model.path, or null for a model on the hub.
Json PathVolume(const ModelPool& pool) {
  if (!pool.hub_source.empty()) return nullptr;
  const Json& own = At(*pool.object, {"spec", "model", "volume"});
  return own.empty() ? At(*pool.object, {"spec", "cache", "nvme", "volume"}) : own;
}

// Returns whether agents already run this image and these flags without any inspection, as they do
// after an upgrade of the operator alone. New figures would restart them for nothing.
bool RunsUninspected(const ModelPool& pool, const Json& agent) {
  if (!pool.deployment) return false;
  const Json& deployment = *pool.deployment;
  return !kube::Has(deployment, {"metadata", "annotations", kSubjectAnnotation}) &&
         kube::IntegerAt(deployment, {"spec", "replicas"}) > 0 &&
         ImageAndFlags(AgentIn(At(deployment, {"spec", "template"}))) == ImageAndFlags(agent);
}

InspectedSizes SizesOfTheSameModel(const ModelPool& pool, const Json& agent) {
  if (!pool.deployment) return {};
  const Json& deployment = *pool.deployment;
  if (InspectedFlags(AgentIn(At(deployment, {"spec", "template"}))) != InspectedFlags(agent))
    return {};
  const std::string text = TextAt(deployment, {"metadata", "annotations", kInspectionAnnotation});
  return ParseInspection("", text).value_or(Inspection{}).sizes;
}

}  // namespace

std::optional<Inspection> ParseInspection(const std::string& subject, const std::string& text) {
  const std::vector<std::string> words =
      absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  InspectedSizes sizes;
  if (words.size() != 2 || !absl::SimpleAtoi(words[0], &sizes.weight_bytes) ||
      !absl::SimpleAtoi(words[1], &sizes.kv_bytes_per_token) || sizes.weight_bytes < 0 ||
      sizes.kv_bytes_per_token < 0) {
    return std::nullopt;
  }
  return Inspection{subject, sizes};
}

std::string InspectionText(const Inspection& inspection) {
  return fmt::format("{} {}", inspection.sizes.weight_bytes, inspection.sizes.kv_bytes_per_token);
}

std::vector<std::string> InspectedFlags(const Json& agent) {
  std::vector<std::string> flags = kube::TextsAt(agent, {"args"});
  std::erase_if(flags, [](const std::string& flag) {
    return std::ranges::none_of(kInspectedFlags,
                                [&](const char* start) { return flag.starts_with(start); });
  });
  return flags;
}

void FindInspection(const Release& release, ModelPool& pool) {
  Json pod;
  // A spec that gives no template is reported when its Deployment is built.
  if (pool.awaits_resolution() || !AgentTemplate(release, pool, {}, pod).ok()) return;
  const Json& agent = AgentIn(pod);
  const Json volume = PathVolume(pool);
  if (!CanBeInspected(agent, volume)) return;
  pool.inspection_subject =
      Sha256().AddField(ImageAndFlags(agent)).AddField(kube::Serialize(volume)).FinishHex();

  pool.assumed_sizes = SizesOfTheSameModel(pool, agent);
  pool.inspection = RecordedInspection(pool);
  for (const AgentPod& inspector : pool.resolvers) {
    if (!pool.inspection && inspector.subject == pool.inspection_subject) {
      pool.inspection = inspector.inspection;
    }
  }
  if (!pool.inspection && RunsUninspected(pool, agent)) {
    pool.inspection = Inspection{pool.inspection_subject};
  }
}

std::optional<Inspection> RecordedInspection(const ModelPool& pool) {
  if (!pool.deployment) return std::nullopt;
  const Json& annotations = At(*pool.deployment, {"metadata", "annotations"});
  if (TextAt(annotations, {kSubjectAnnotation}) != pool.inspection_subject) return std::nullopt;
  return ParseInspection(pool.inspection_subject, TextAt(annotations, {kInspectionAnnotation}));
}

bool MustRepeatLookup(const ModelPool& pool, const AgentPod& pod, absl::Time now) {
  if (!pod.ended) return false;
  if (!pod.refuses_model()) return now - pod.created >= kLookupRetry;
  return pool.hub_source.empty() && now - pod.created >= kRefusedPathRetry;
}

bool InspectorIsCrowdedOut(const ModelPool& pool, absl::Time now) {
  const auto has_waited = [&](const AgentPod& pod) {
    return pod.subject == pool.inspection_subject && pod.no_room_since &&
           now - *pod.no_room_since >= kInspectorPatience;
  };
  return std::ranges::any_of(pool.pods, &AgentPod::holds_a_node) &&
         std::ranges::any_of(pool.resolvers, has_waited);
}

}  // namespace rekindle
