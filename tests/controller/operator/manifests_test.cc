#include "controller/operator/manifests.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "controller/operator/observe.h"
#include "controller/operator/resolved_revision.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using kube::At;
using kube::FindBy;
using kube::Json;
using kube::TextAt;
using kube::TextsAt;
using testing::Contains;
using testing::ElementsAre;
using testing::IsSupersetOf;

Release TheRelease() {
  Release release;
  release.ns = "llm";
  release.cluster_token = {"token"};
  release.metrics_token = {"metrics"};
  release.image = "image";
  return release;
}

const std::string kCommit(40, 'a');

kube::Object Parse(const std::string& text) {
  return std::make_shared<const Json>(Json::parse(text));
}

ModelPool PoolWithSpec(const std::string& spec) {
  return ObservePool(
      Parse(R"({"metadata": {"name": "chat", "namespace": "llm"}, "spec": )" + spec + "}"),
      TheRelease());
}

Status Build(const std::string& spec, Json& deployment) {
  return AgentDeployment(TheRelease(), PoolWithSpec(spec), {}, deployment);
}

Json DeploymentOf(const ModelPool& pool, const Release& release = TheRelease()) {
  Json deployment;
  EXPECT_TRUE(IsOk(AgentDeployment(release, pool, {}, deployment)));
  return deployment;
}

Json SpecOf(const std::string& spec) { return DeploymentOf(PoolWithSpec(spec))["spec"]; }

Json ResolverOf(const ModelPool& pool) {
  Json pod;
  EXPECT_TRUE(IsOk(ResolverPod(TheRelease(), pool, pod)));
  return pod;
}

const Json& PodOf(const Json& spec) { return At(spec, {"template", "spec"}); }
const Json& AgentOf(const Json& spec) {
  return FindBy(At(PodOf(spec), {"containers"}), "name", "agent");
}

TEST(ManifestsTest, AGpuPoolFromTheHub) {
  const Json spec = SpecOf(R"({
    "model": {"id": "org/model", "revision": "v2", "tokenSecret": {"name": "hf", "key": "token"}},
    "gpusPerAgent": 8, "drainTimeout": "10m", "engine": {"maxModelLen": 32768},
    "cache": {"host": {"size": "512Gi"}, "nvme": {"size": 0}}})");
  const Json& agent = AgentOf(spec);
  EXPECT_THAT(TextsAt(agent, {"args"}),
              IsSupersetOf({"--model=org/model", "--revision=v2", "--device=cuda", "--nvme-cache=0",
                            "--served-model-name=chat", "--served-model-name=org/model",
                            "--max-model-len=32768", "--host-cache=512Gi", "--drain-timeout=10m"}));
  EXPECT_EQ(TextAt(agent, {"resources", "limits", "nvidia.com/gpu"}), "8");
  EXPECT_EQ(TextAt(agent, {"resources", "requests", "memory"}), "541696Mi");  // 512 + 1 + 8 * 2 GiB
  EXPECT_EQ(TextAt(FindBy(At(agent, {"env"}), "name", "HF_HOME"), {"value"}),
            "/mnt/nvme/llm/chat/huggingface");
  EXPECT_EQ(
      TextAt(FindBy(At(agent, {"env"}), "name", "HF_TOKEN"), {"valueFrom", "secretKeyRef", "name"}),
      "hf");
  EXPECT_GT(kube::IntegerAt(PodOf(spec), {"terminationGracePeriodSeconds"}), 600);
}

TEST(ManifestsTest, ThePodTemplateMergesByNameAndCannotChangeTheSelector) {
  const Json spec = SpecOf(R"({"model": {"id": "m"}, "podTemplate": {
    "metadata": {"labels": {"team": "a", "rekindle.dev/pool": "other"}},
    "spec": {"volumes": [{"name": "tmp", "secret": {"secretName": "s"}}],
             "securityContext": {"fsGroup": null},
             "containers": [{"name": "sidecar"},
                            {"name": "agent", "resources": {"requests": {"cpu": "9"}},
                             "env": [{"name": "A", "value": "b"}]}]}}})");
  EXPECT_EQ(TextAt(spec, {"template", "metadata", "labels", "team"}), "a");
  EXPECT_EQ(TextAt(spec, {"template", "metadata", "labels", kPoolLabel}), "chat");
  EXPECT_EQ(At(PodOf(spec), {"containers"}).size(), 2);
  EXPECT_EQ(TextAt(AgentOf(spec), {"resources", "requests", "cpu"}), "9");
  EXPECT_EQ(TextAt(AgentOf(spec), {"resources", "requests", "memory"}), "2048Mi");
  EXPECT_EQ(At(AgentOf(spec), {"env"}).size(), 4);
  EXPECT_FALSE(FindBy(At(PodOf(spec), {"volumes"}), "name", "tmp").contains("emptyDir"));
  EXPECT_FALSE(At(PodOf(spec), {"securityContext"}).contains("fsGroup"));
}

TEST(ManifestsTest, ATemplateOfTheWrongShapeIsLeftToTheApiServer) {
  for (const char* pod : {R"({"containers": 3})", R"({"containers": [3, null], "volumes": {}})",
                          R"({"affinity": 3, "tolerations": 3, "schedulingGates": 3})"}) {
    const std::string spec = fmt::format(R"({{"podTemplate": {{"spec": {}}}}})", pod);
    EXPECT_TRUE(SpecOf(spec).is_object());
    EXPECT_TRUE(ResolverOf(PoolWithSpec(spec)).is_object());
  }
}

TEST(ManifestsTest, AClaimIsListedOnceAndWeightsAreReadOnly) {
  const auto claims = [](const char* shared) {
    const Json spec = SpecOf(fmt::format(
        R"({{"model": {{"path": "m", "volume": {{"persistentVolumeClaim": {{"claimName": "a"}}}}}},
            "cache": {{"shared": {{"volume": {{"persistentVolumeClaim": {{"claimName": "{}"}}}}}}}}}})",
        shared));
    std::string found;
    kube::ForEach(PodOf(spec), {"volumes"}, [&](const Json& volume) {
      if (volume.contains("persistentVolumeClaim")) found += volume["persistentVolumeClaim"].dump();
    });
    const Json& mounts = At(AgentOf(spec), {"volumeMounts"});
    return found + TextAt(FindBy(mounts, "mountPath", "/mnt/model"), {"name"});
  };
  EXPECT_EQ(claims("a"), R"({"claimName":"a"}shared)");
  EXPECT_EQ(claims("b"), R"({"claimName":"b"}{"claimName":"a","readOnly":true}model)");
}

TEST(ManifestsTest, AUsersAntiAffinityAddsToOurs) {
  const Json spec = SpecOf(R"({"podTemplate": {"spec": {"affinity": {"podAntiAffinity": {
    "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack"}]}}}}})");
  const Json& terms = At(PodOf(spec), {"affinity", "podAntiAffinity",
                                       "requiredDuringSchedulingIgnoredDuringExecution"});
  ASSERT_EQ(terms.size(), 2);
  EXPECT_EQ(TextAt(terms[0], {"topologyKey"}), "kubernetes.io/hostname");
}

TEST(ObserveTest, AVolumeOnAnotherNodeLeavesNoRoom) {
  const auto leaves_no_room = [](const char* reason, const char* message) {
    const std::vector events = {Parse(
        fmt::format(R"({{"involvedObject": {{"uid": "1"}}, "reason": "{}", "message": "{}"}})",
                    reason, message))};
    return ObservePod(Parse(R"({"metadata": {"uid": "1"}})"), TheRelease(), events)
        .no_room_since.has_value();
  };
  EXPECT_FALSE(leaves_no_room("Unhealthy", "a probe"));
  EXPECT_FALSE(leaves_no_room("FailedAttachVolume", "AttachVolume.Attach failed: timed out"));
  EXPECT_TRUE(leaves_no_room("FailedAttachVolume",
                             "Multi-Attach error for volume v Volume is already used by pod(s) a"));
  EXPECT_TRUE(leaves_no_room("FailedAttachVolume",
                             "Waiting for detach for volume v Volume is already used by pod(s) a"));
}

TEST(ObserveTest, RequestsAddUpOverContainers) {
  const AgentPod pod = ObservePod(Parse(R"({"spec": {"containers": [
    {"resources": {"requests": {"cpu": "500m", "memory": "2Gi", "ephemeral-storage": "3k"}}},
    {"resources": {"requests": {"cpu": "2", "memory": "1M", "nvidia.com/gpu": "1e1"}}}]}})"),
                                  TheRelease(), {});
  EXPECT_EQ(pod.requests, (std::map<std::string, double>{{"cpu", 2.5},
                                                         {"memory", 2147483648.0 + 1e6},
                                                         {"ephemeral-storage", 3000},
                                                         {"nvidia.com/gpu", 10}}));
}

TEST(ManifestsTest, TheNodesDiskIsRequestedForWhatLiesOnIt) {
  const auto requested = [](const std::string& spec) {
    ModelPool pool = PoolWithSpec(spec);
    pool.resolution = {"m@main", kCommit, int64_t{10'000} << 20};
    return TextAt(AgentOf(DeploymentOf(pool)["spec"]),
                  {"resources", "requests", "ephemeral-storage"});
  };
  EXPECT_EQ(requested(R"({"model": {"id": "m"}})"), "12560Mi");  // 512 + 2,048 + 10,000
  EXPECT_EQ(requested(R"({"model": {"id": "m"}, "cache": {"nvme": {"size": "100Mi"}}})"),
            "10612Mi");
  EXPECT_EQ(requested(R"({"model": {"id": "m", "volume": {"nfs": {"path": "/"}}}})"), "2560Mi");
  EXPECT_EQ(requested(R"({"model": {"id": "m"},
                          "cache": {"nvme": {"size": "1Ti", "volume": {"hostPath": {"path": "/a"}}}}})"),
            "512Mi");
}

TEST(ManifestsTest, ThreadsFollowThePodsCoresUnlessTheyAreGiven) {
  const auto source = [](const std::string& spec) {
    const Json agent = AgentOf(SpecOf(spec));
    return TextAt(FindBy(At(agent, {"env"}), "name", "CPU_CORES"),
                  {"valueFrom", "resourceFieldRef", "resource"});
  };
  EXPECT_EQ(source("{}"), "requests.cpu");
  EXPECT_EQ(source(R"({"podTemplate": {"spec": {"containers": [
                        {"name": "agent", "resources": {"limits": {"cpu": 4}}}]}}})"),
            "limits.cpu");
  EXPECT_EQ(source(R"({"engine": {"threads": 3}})"), "");
  EXPECT_EQ(source(R"({"gpusPerAgent": 1})"), "");
}

TEST(ManifestsTest, AFrozenStartEndsWithinTwoHours) {
  const Json probe = At(AgentOf(SpecOf("{}")), {"startupProbe"});
  EXPECT_LE(kube::IntegerAt(probe, {"failureThreshold"}) *
                std::max(kube::IntegerAt(probe, {"periodSeconds"}),
                         kube::IntegerAt(probe, {"timeoutSeconds"})),
            2 * 60 * 60);
}

TEST(ManifestsTest, TheChatTemplateAndItsVariablesBecomeFlags) {
  const Json spec = SpecOf(R"({"engine": {"chatTemplate": "{{ messages }}", "kvType": "8bit",
                                          "defaultChatTemplateKwargs": {"date_string": "$1"}}})");
  EXPECT_THAT(TextsAt(AgentOf(spec), {"args"}),
              IsSupersetOf({"--chat-template={{ messages }}", "--kv-type=8bit",
                            R"(--default-chat-template-kwargs={"date_string":"$$1"})"}));
}

TEST(ManifestsTest, OnlyOpenShiftGoesWithoutAnFsGroup) {
  Release release = TheRelease();
  const auto security = [&] {
    return At(PodOf(DeploymentOf(PoolWithSpec("{}"), release)["spec"]), {"securityContext"});
  };
  EXPECT_EQ(kube::IntegerAt(security(), {"fsGroup"}), 65532);
  release.on_openshift = true;
  EXPECT_THAT(kube::KeysAt(security(), {}),
              ElementsAre("fsGroupChangePolicy", "runAsNonRoot", "seccompProfile"));
}

TEST(ResolverTest, HasTheAgentsEnvironmentAndNeedsAGpuOnlyWhileThereIsNoAgent) {
  ModelPool pool =
      PoolWithSpec(R"({"model": {"id": "m", "revision": "v2", "tokenSecret": {"name": "hf"}},
    "gpusPerAgent": 8, "podTemplate": {"spec": {"nodeSelector": {"gpu": "new"},
      "containers": [{"name": "agent", "env": [{"name": "HF_ENDPOINT", "value": "mirror"}]}]}}})");
  const Json alone = ResolverOf(pool);
  const Json& container = At(alone, {"spec", "containers"})[0];
  EXPECT_THAT(TextsAt(container, {"args"}),
              ElementsAre("download", "m", "--resolve-to=/dev/termination-log", "--revision=v2"));
  EXPECT_EQ(At(container, {"env"}), At(AgentOf(DeploymentOf(pool)["spec"]), {"env"}));
  EXPECT_EQ(TextAt(container, {"resources", "limits", "nvidia.com/gpu"}), "8");
  EXPECT_FALSE(kube::Has(alone, {"metadata", "labels", kPoolLabel}));

  pool.pods.push_back(ObservePod(Parse(R"({"spec": {"nodeName": "a"}})"), TheRelease(), {}));
  const Json beside = ResolverOf(pool);
  EXPECT_EQ(kube::Serialize(At(beside, {"spec", "containers"})).find("nvidia"), std::string::npos);
  EXPECT_THAT(kube::KeysAt(beside, {"spec", "affinity"}), ElementsAre("podAffinity"));
  EXPECT_FALSE(kube::Has(beside, {"spec", "nodeSelector"}));
  EXPECT_NE(kube::NameOf(beside), kube::NameOf(alone));
}

TEST(ResolverTest, TheDeploymentKeepsTheCommitUntilTheSourceChanges) {
  ModelPool pool = PoolWithSpec(R"({"model": {"id": "m"}})");
  pool.resolution = ParseResolution(pool.hub_source, kCommit + " 12\n");
  ASSERT_TRUE(pool.resolution);
  const auto deployment = std::make_shared<const Json>(DeploymentOf(pool));
  EXPECT_THAT(TextsAt(AgentOf(At(*deployment, {"spec"})), {"args"}),
              Contains("--revision=" + kCommit));

  const auto known = [&](const char* model) {
    ModelPool without_status = PoolWithSpec(fmt::format(R"({{"model": {}}})", model));
    without_status.deployment = deployment;
    return KnownResolution(without_status);
  };
  EXPECT_EQ(known(R"({"id": "m", "revision": "main"})"), pool.resolution);
  EXPECT_FALSE(known(R"({"id": "m", "revision": "v2"})"));
  EXPECT_FALSE(known(R"({"id": "m", "refresh": "1"})"));
  EXPECT_FALSE(known(R"({"id": "n"})"));
  EXPECT_FALSE(known(R"({"path": "m"})"));
}

TEST(ResolverTest, AnythingButACommitAndASizeIsNoAnswer) {
  for (const std::string& text : {std::string(), kCommit, kCommit + " -1", kCommit + " 1 2",
                                  kCommit + "a 1", std::string(40, '$') + " 1"}) {
    EXPECT_FALSE(ParseResolution("m@main", text)) << text;
  }
}

TEST(ManifestsTest, TextStaysText) {
  const Json spec =
      SpecOf(R"json({"model": {"id": "m"}, "servedModelNames": ["--x $(HF_TOKEN)"]})json");
  EXPECT_THAT(TextsAt(AgentOf(spec), {"args"}), Contains("--served-model-name=--x $$(HF_TOKEN)"));
}

TEST(ManifestsTest, HalfAStrategyIsCompleted) {
  const auto pace = [](const char* given) {
    const Json spec = SpecOf(fmt::format(R"({{"strategy": {{"rollingUpdate": {}}}}})", given));
    return At(spec, {"strategy", "rollingUpdate"}).dump();
  };
  EXPECT_EQ(pace(R"({"maxUnavailable": 0})"), R"({"maxSurge":1,"maxUnavailable":0})");
  EXPECT_EQ(pace(R"({"maxSurge": "0%"})"), R"({"maxSurge":"0%","maxUnavailable":1})");
  EXPECT_EQ(pace(R"({"maxSurge": 2})"), R"({"maxSurge":2,"maxUnavailable":0})");
}

TEST(ManifestsTest, ABadSizeIsNamed) {
  Json deployment;
  EXPECT_TRUE(FailsWith(Build(R"({"cache": {"host": {"size": "lots"}}})", deployment),
                        "cache.host.size: \"lots\" is not a size"));
}

}  // namespace
}  // namespace rekindle
