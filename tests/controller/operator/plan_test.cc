#include "controller/operator/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "controller/operator/node_share.h"
#include "controller/operator/pool_status.h"

namespace rekindle {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

const absl::Time kNow = absl::FromUnixSeconds(1'000'000);

// Returns a running pod whose node has the same name as the pod.
AgentPod Running(const std::string& name) {
  AgentPod pod;
  pod.name = pod.node = name;
  pod.revision = "old";
  pod.created = kNow - absl::Hours(1);
  pod.ready = pod.should_connect = true;
  return pod;
}

AgentPod Stopping(const std::string& name) {
  AgentPod pod = Running(name);
  pod.stops_by = kNow + absl::Minutes(1);
  return pod;
}

AgentPod Gated(const std::string& name, const std::string& revision = "new") {
  AgentPod pod;
  pod.name = name;
  pod.revision = revision;
  pod.created = kNow;
  pod.gated = true;
  return pod;
}

ModelPool PoolOf(int replicas, std::vector<AgentPod> pods) {
  ModelPool pool;
  pool.replicas = replicas;
  pool.nodes_stay_warm = true;
  pool.pods = std::move(pods);
  return pool;
}

Rollout Settled(int replicas) { return {replicas, true, replicas, replicas, std::nullopt}; }

AgentState Caching(const std::string& name, int64_t blocks, int64_t hit_tokens) {
  return {name, {}, absl::ZeroDuration(), blocks, hit_tokens};
}

std::vector<std::string> Names(const std::vector<const AgentPod*>& pods) {
  std::vector<std::string> names;
  for (const AgentPod* pod : pods) names.push_back(pod->name);
  return names;
}

TEST(PlanTest, MarksTheCheapestAgentAndOnlyThenScalesDown) {
  ModelPool pool = PoolOf(2, {Running("a"), Running("b"), Running("c")});
  std::vector agents = {Caching("a", 10, 90'000), Caching("b", 100, 0), Caching("c", 900, 0)};
  PoolPlan plan = PlanPool(pool, Settled(3), agents, kNow);
  EXPECT_THAT(Names(plan.mark), ElementsAre("b"));
  EXPECT_EQ(plan.replicas, 3);

  pool.pods[1].marked_for_scale_down = true;
  // The marked pod stays chosen, although another is now cheaper to lose.
  agents[2].cached_blocks = 0;
  plan = PlanPool(pool, Settled(3), agents, kNow);
  EXPECT_THAT(plan.mark, IsEmpty());
  EXPECT_EQ(plan.replicas, 2);
  // The ReplicaSet has yet to read the mark.
  EXPECT_THAT(PlanPool(pool, Settled(2), agents, kNow).unmark, IsEmpty());

  pool.replicas = 3;
  EXPECT_THAT(Names(PlanPool(pool, Settled(3), agents, kNow).unmark), ElementsAre("b"));
}

TEST(PlanTest, MarksNothingWhereThereIsNoChoice) {
  for (const ModelPool& pool : {PoolOf(2, {Running("a"), Running("b"), Gated("c")}),
                                PoolOf(0, {Running("a"), Running("b"), Running("c")})}) {
    const PoolPlan plan = PlanPool(pool, Settled(3), {}, kNow);
    EXPECT_THAT(plan.mark, IsEmpty());
    EXPECT_EQ(plan.replicas, pool.replicas);
  }
}

// Returns a pool of one agent, whose successor the scheduler has refused with `verdict`.
ModelPool Surging(const std::string& verdict) {
  ModelPool pool = PoolOf(1, {Running("a"), Gated("b")});
  pool.pods[0].requests = pool.pods[1].requests = {{"memory", 100}, {kGpuResource, 8}};
  pool.pods[1].no_room_since = kNow;
  pool.pods[1].problem = {"Unschedulable", verdict};
  return pool;
}

// Returns how long the old agent is kept, in whole seconds.
absl::Duration KeptFor(const ModelPool& pool, bool serving = true) {
  for (int seconds = 0; seconds < 3600; ++seconds) {
    if (!PlanPool(pool, Settled(1), {}, kNow + absl::Seconds(seconds), serving).surge) {
      return absl::Seconds(seconds);
    }
  }
  return absl::InfiniteDuration();
}

TEST(PlanTest, ASingleAgentMakesWayOnceNoNodeIsComing) {
  EXPECT_FALSE(PlanPool(PoolOf(2, {}), Settled(2), {}, kNow).surge);
  ModelPool pool = Surging("1 Insufficient nvidia.com/gpu.");
  EXPECT_EQ(KeptFor(pool), absl::Minutes(1));
  pool.pods[1].node_announced = true;
  EXPECT_EQ(KeptFor(pool), absl::Minutes(15));
  EXPECT_EQ(KeptFor(pool, /*serving=*/false), absl::Seconds(10));
  pool.pods[1].node = "b";  // It waits for a volume.
  EXPECT_EQ(KeptFor(pool), absl::Seconds(10));
}

TEST(PlanTest, ASingleAgentStaysIfItsPlaceWouldNotHelp) {
  constexpr absl::Duration kAlways = absl::InfiniteDuration();
  EXPECT_EQ(KeptFor(Surging("persistentvolumeclaim \"kv\" not found.")), kAlways);

  ModelPool elsewhere = Surging("1 Insufficient nvidia.com/gpu.");
  elsewhere.pods[1].node_constraints = "another GPU";
  EXPECT_EQ(KeptFor(elsewhere), kAlways);
  elsewhere.pods[1].problem->message = "1 node(s) didn't match pod anti-affinity rules.";
  EXPECT_EQ(KeptFor(elsewhere), absl::Minutes(1));

  ModelPool larger = Surging("1 Insufficient memory, 1 Insufficient nvidia.com/gpu.");
  larger.pods[1].requests["memory"] = 200;
  EXPECT_EQ(KeptFor(larger), kAlways);
  larger.pods[1].problem->message = "1 Insufficient nvidia.com/gpu.";
  EXPECT_EQ(KeptFor(larger), absl::Minutes(1));
}

TEST(NodeShareTest, TheRunningAgentsOfANodeDivideItsPriceByWeight) {
  const auto on = [](const char* node, double weight, bool running) {
    AgentPod pod = Running(node);
    pod.node_weight = weight;
    pod.running = running;
    return pod;
  };
  const std::vector pods = {on("a", 6, true),  on("a", 2, true), on("a", 0, true),
                            on("a", 2, false), on("b", 4, true), on("c", 1, false)};
  std::vector<std::string> shares;
  shares.reserve(pods.size());
  for (const AgentPod& pod : pods) shares.push_back(NodeShare(pod, WeighNodes(pods)));
  EXPECT_THAT(shares, ElementsAre("0.75", "0.25", "1", "0.2", "1", "1"));
}

TEST(PlanTest, AnUpdatedAgentWaitsForTheWarmNode) {
  ModelPool pool = PoolOf(3, {Running("a"), Stopping("b"), Gated("c"), Gated("d")});
  pool.status.warm_nodes = {"a", "b"};
  EXPECT_THAT(Names(PlanPool(pool, Settled(3), {}, kNow).ungate), ElementsAre("d"));
  // The node has been lost.
  EXPECT_EQ(PlanPool(pool, Settled(3), {}, kNow + absl::Minutes(2)).ungate.size(), 2);

  pool.pods.erase(pool.pods.begin() + 1);
  const PoolPlan plan = PlanPool(pool, Settled(3), {}, kNow);
  EXPECT_EQ(plan.ungate.size(), 2);
  EXPECT_THAT(plan.preferred_nodes, ElementsAre("b"));
}

TEST(PlanTest, NoAgentWaitsAfterAnEvictionOrWhileNoneServes) {
  for (const ModelPool& pool : {PoolOf(2, {Running("a"), Stopping("b"), Gated("c", "old")}),
                                PoolOf(1, {Stopping("b"), Gated("c")})}) {
    EXPECT_THAT(Names(PlanPool(pool, Settled(pool.replicas), {}, kNow).ungate), ElementsAre("c"));
  }
}

TEST(PoolStatusTest, IsReadyOnlyWhenThePresentSpecRunsEverywhere) {
  const ModelPool pool = PoolOf(2, {Running("a"), Running("b"), Stopping("c")});
  const auto reason = [&](const Rollout& rollout) {
    return ComputePoolStatus(pool, {rollout, {}, {}}, kNow).conditions[0].reason;
  };
  EXPECT_EQ(reason(Settled(2)), "Ready");
  EXPECT_EQ(reason({2, false, 2, 2, {}}), "Updating");
  EXPECT_EQ(reason({2, true, 1, 2, {}}), "Updating");
  EXPECT_EQ(reason({2, true, 2, 2, StartProblem{"PodRefused", "quota"}}), "PodRefused");
}

TEST(PoolStatusTest, AnAgentThatWaitsForAnOldOnesPlaceIsNoTrouble) {
  ModelPool pool = PoolOf(2, {Running("a"), Gated("c")});
  pool.pods[1].no_room_since = kNow;
  pool.pods[1].problem = {"Unschedulable", "no GPU"};
  EXPECT_FALSE(
      IsWarningCondition(ComputePoolStatus(pool, {Settled(2), {}, {}, true}, kNow).conditions[0]));
  EXPECT_TRUE(
      IsWarningCondition(ComputePoolStatus(pool, {Settled(2), {}, {}, false}, kNow).conditions[0]));
}

TEST(PoolStatusTest, AnEvictionExplainsAMissingAgentForAWhile) {
  ModelPool pool = PoolOf(1, {Running("a"), Gated("b", "old")});
  AgentPod& evicted = pool.pods[0];
  evicted.ready = false;
  evicted.ended = true;
  evicted.changed = kNow;
  evicted.problem = {"Evicted", "low on ephemeral-storage"};
  const auto reason = [&](absl::Time now) {
    return ComputePoolStatus(pool, {Settled(1), {}, {}}, now).conditions[0].reason;
  };
  EXPECT_EQ(reason(kNow), "Evicted");
  EXPECT_EQ(reason(kNow + absl::Hours(1)), "Starting");
  pool.pods[1].ready = true;
  EXPECT_EQ(reason(kNow), "Ready");
}

TEST(PoolStatusTest, TheOldCommitStandsUntilANewRevisionIsResolved) {
  ModelPool pool = PoolOf(1, {Running("a")});
  pool.hub_source = "m@v2";
  pool.status.resolution = {"m@v1", "old", 1};
  const auto describe = [&] { return ComputePoolStatus(pool, {Settled(1), {}, {}}, kNow); };
  EXPECT_EQ(describe().conditions[0].reason, "Resolving");
  pool.resolvers.push_back(Gated("resolver"));
  pool.resolvers[0].problem = {"AgentFailed", "no such revision"};
  EXPECT_EQ(describe().conditions[0].message, "resolver: no such revision");
  EXPECT_EQ(describe().resolution, pool.status.resolution);
  pool.resolution = {"m@v2", "new", 1};
  EXPECT_EQ(describe().resolution, pool.resolution);
}

TEST(PoolStatusTest, AnUnchangedPoolNeedsNoWrite) {
  ModelPool pool = PoolOf(1, {Running("a")});
  const StatusInput input = {Settled(1), {}, kSchemaRevision};
  pool.status = ComputePoolStatus(pool, input, kNow);
  EXPECT_EQ(ComputePoolStatus(pool, input, kNow + absl::Hours(1)), pool.status);
  pool.pods[0].ready = false;
  EXPECT_EQ(ComputePoolStatus(pool, input, kNow + absl::Hours(1)).conditions[0].since,
            kNow + absl::Hours(1));
}

}  // namespace
}  // namespace rekindle
