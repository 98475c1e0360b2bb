#include "controller/operator/inspection.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "controller/operator/manifests.h"
#include "controller/operator/observe.h"
#include "controller/operator/pool_status.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using kube::Json;

// Follows one pool through changes of its spec, as the operator's informers would show it.
class InspectionTest : public testing::Test {
 protected:
  InspectionTest() { release_.image = "image"; }

  static kube::Object Share(const Json& object) { return std::make_shared<const Json>(object); }
  static const Json& Agent(const Json& pod) { return kube::At(pod, {"spec", "containers"})[0]; }

  void Change(const char* patch) { spec_.merge_patch(Json::parse(patch)); }

  ModelPool Pool() const {
    ModelPool pool =
        ObservePool(Share({{"metadata", {{"name", "chat"}}}, {"spec", spec_}}), release_);
    if (!pool.hub_source.empty()) pool.resolution = {pool.hub_source, "c0ffee", 1};
    pool.deployment = deployment_;
    pool.pods = agents_;
    pool.resolvers = inspectors_;
    FindInspection(release_, pool);
    return pool;
  }

  Json Inspector() const {
    Json pod;
    EXPECT_TRUE(IsOk(InspectorPod(release_, Pool(), pod)));
    return pod;
  }

  void EndInspector(int exit_code, const std::string& message) {
    Json pod = Inspector();
    Json status = {{"name", kAgentContainer}};
    status[exit_code == 0 ? "state" : "lastState"]["terminated"] = {{"exitCode", exit_code},
                                                                    {"message", message}};
    pod["status"]["containerStatuses"].push_back(status);
    inspectors_ = {ObservePod(Share(pod), release_, {})};
  }

  // Applies the Deployment, deletes the inspectors, and returns the agents' memory request.
  std::string Apply(const ModelPool& pool) {
    PoolPlan plan;
    plan.replicas = pool.replicas;
    Json deployment;
    EXPECT_TRUE(IsOk(AgentDeployment(release_, pool, plan, deployment)));
    deployment_ = Share(deployment);
    inspectors_.clear();
    return kube::TextAt(Agent(deployment["spec"]["template"]), {"resources", "requests", "memory"});
  }

  Condition Readiness() const { return ComputePoolStatus(Pool(), {}, absl::Time()).conditions[0]; }

  void AddAgent() {
    agents_.push_back(
        ObservePod(Share(Json::parse(R"({"spec": {"nodeName": "a"}})")), release_, {}));
  }

  Release release_;
  Json spec_ = Json::parse(R"({"model": {"path": "m", "volume": {"nfs": {"path": "/"}}}})");
  kube::Object deployment_;
  std::vector<AgentPod> agents_;
  std::vector<AgentPod> inspectors_;
};

TEST_F(InspectionTest, TheWeightsJoinTheMemoryRequestOnlyOnTheCpu) {
  EXPECT_EQ(Readiness().reason, "Inspecting");
  EndInspector(0, "1048576001 4096\n");
  EXPECT_EQ(Apply(Pool()), "3049Mi");  // 1,024 + 1,024 + 1,001
  EXPECT_EQ(ComputePoolStatus(Pool(), {}, absl::Time()).sizes, (InspectedSizes{1048576001, 4096}));

  Change(R"({"gpusPerAgent": 1})");
  EndInspector(0, "1048576001 4096\n");
  EXPECT_EQ(Apply(Pool()), "3072Mi");  // 1,024 + 2,048
}

TEST_F(InspectionTest, TheWeightsDoNotPushTheRequestOverAUsersLimit) {
  Change(R"({"podTemplate": {"spec": {"containers": [
              {"name": "agent", "resources": {"limits": {"memory": "2500Mi"}}}]}}})");
  EndInspector(0, "1048576000 4096");
  EXPECT_EQ(Apply(Pool()), "2500Mi");
}

TEST_F(InspectionTest, OnlyWhatChangesTheFiguresAsksAgain) {
  const auto asks_again = [&](const char* patch) {
    EndInspector(0, "1 1");
    Apply(Pool());
    Change(patch);
    return Pool().awaits_inspection();
  };
  EXPECT_FALSE(asks_again(R"({"replicas": 3, "engine": {"maxNumSeqs": 4}})"));
  EXPECT_FALSE(asks_again(R"({"podTemplate": {"metadata": {"labels": {"a": "b"}}}})"));
  for (const char* patch :
       {R"({"engine": {"quantization": "int4"}})", R"({"engine": {"kvType": "8bit"}})",
        R"({"engine": {"extraArgs": ["--quantization=fp8"]}})", R"({"image": "newer"})",
        R"({"model": {"path": "n"}})", R"({"model": {"volume": {"nfs": {"path": "/b"}}}})"}) {
    EXPECT_TRUE(asks_again(patch)) << patch;
  }
}

TEST_F(InspectionTest, TheInspectorGetsTheAgentsCommitAndFlags) {
  Change(R"({"model": {"id": "m", "path": null}, "gpusPerAgent": 1,
             "engine": {"quantization": "fp8", "maxQueue": 3}})");
  EXPECT_THAT(kube::TextsAt(Agent(Inspector()), {"args"}),
              testing::ElementsAre("inspect", "--sizes-to=/dev/termination-log", "--model=m",
                                   "--revision=c0ffee", "--device=cuda", "--quantization=fp8",
                                   "--check-gpus"));
  AddAgent();
  EXPECT_EQ(kube::TextsAt(Agent(Inspector()), {"args"}).back(), "--quantization=fp8");
}

TEST_F(InspectionTest, ARefusalHoldsAgentsBackUntilTheSpecChanges) {
  EndInspector(0, "refused: model_type \"bert\" is not supported\n");
  EXPECT_TRUE(Pool().awaits_lookup());
  EXPECT_EQ(Readiness().reason, "ModelRefused");
  EXPECT_EQ(Readiness().message, "m cannot be served: model_type \"bert\" is not supported");
  EXPECT_TRUE(IsWarningCondition(Readiness()));
  Change(R"({"model": {"path": "n"}})");
  EXPECT_EQ(Readiness().reason, "Inspecting");
}

TEST_F(InspectionTest, AFailureOrAGarbledAnswerIsNoInspection) {
  for (const char* message : {"", "1", "1 2 3", "-1 1", "1 x"}) {
    EndInspector(0, message);
    EXPECT_TRUE(Pool().awaits_inspection()) << message;
  }
  EndInspector(1, "1 1");
  EXPECT_EQ(Readiness().reason, "AgentFailed");
}

TEST_F(InspectionTest, AnImageWithoutTheCommandKeepsItsOldRequest) {
  EndInspector(2, "rekindle: unexpected \"inspect\"; see rekindle --help");
  EXPECT_EQ(Apply(Pool()), "2048Mi");
  EXPECT_FALSE(Pool().awaits_inspection());
}

TEST_F(InspectionTest, AgentsOfAnOlderOperatorAreLeftAloneUntilTheyChange) {
  Apply(Pool());  // There is no inspection yet, so this is what an older operator wrote.
  const Json before = kube::At(*deployment_, {"spec"});
  ASSERT_FALSE(Pool().awaits_inspection());
  Apply(Pool());
  EXPECT_EQ(kube::At(*deployment_, {"spec"}), before);
  release_.image = "newer";
  EXPECT_TRUE(Pool().awaits_inspection());
}

TEST_F(InspectionTest, APoolAtZeroIsInspectedWhenItFirstWakes) {
  Change(R"({"replicas": 0})");
  ASSERT_FALSE(Pool().awaits_lookup());
  Apply(Pool());
  Change(R"({"replicas": 1})");
  EXPECT_TRUE(Pool().awaits_inspection());
}

TEST_F(InspectionTest, AModelThatEachPodFetchesForItselfIsNotInspected) {
  Change(R"({"model": {"volume": {"nfs": null, "emptyDir": {}}}})");
  EXPECT_FALSE(Pool().awaits_inspection());
}

TEST_F(InspectionTest, TheLastSizesAreAssumedOnlyForTheSameModel) {
  EndInspector(0, "7 3");
  Apply(Pool());
  release_.image = "newer";
  EXPECT_EQ(Pool().assumed_sizes, (InspectedSizes{7, 3}));
  Change(R"({"engine": {"quantization": "int4"}})");
  EXPECT_EQ(Pool().assumed_sizes, InspectedSizes{});
}

TEST_F(InspectionTest, ARefusedPathIsInspectedAgainButARefusedCommitIsNot) {
  const auto repeats_after = [&](absl::Duration age) {
    EndInspector(0, "refused: config.json: not valid JSON");
    AgentPod pod = inspectors_[0];
    pod.ended = true;
    pod.created = absl::UnixEpoch();
    return MustRepeatLookup(Pool(), pod, pod.created + age);
  };
  EXPECT_FALSE(repeats_after(absl::Minutes(4)));
  EXPECT_TRUE(repeats_after(absl::Minutes(5)));
  Change(R"({"model": {"id": "m", "path": null}})");
  EXPECT_FALSE(repeats_after(absl::Hours(24)));
}

TEST_F(InspectionTest, OnlyAnAgentCanCrowdTheInspectorOut) {
  const absl::Time start = absl::UnixEpoch();
  inspectors_ = {ObservePod(Share(Inspector()), release_, {})};
  inspectors_[0].no_room_since = start;
  EXPECT_FALSE(InspectorIsCrowdedOut(Pool(), start + absl::Hours(1)));
  AddAgent();
  EXPECT_FALSE(InspectorIsCrowdedOut(Pool(), start + absl::Seconds(29)));
  EXPECT_TRUE(InspectorIsCrowdedOut(Pool(), start + absl::Seconds(30)));
}

}  // namespace
}  // namespace rekindle
