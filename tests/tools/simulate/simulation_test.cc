#include "tools/simulate/simulation.h"

#include <gtest/gtest.h>

#include <cmath>

#include "absl/strings/str_replace.h"
#include "tests/support/status_matchers.h"
#include "tests/tools/simulate/small_deployment.h"
#include "tools/report/render.h"
#include "tools/simulate/capacity.h"
#include "tools/simulate/routing_policies.h"

namespace rekindle {
namespace {

// Each document takes more than half of an engine's memory.
WorkloadSpec Documents(int users) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kDocuments);
  spec.load = users;
  spec.document_tokens = 30 * kBlockTokens;
  spec.input_tokens = 10;
  spec.output_tokens = 10;
  spec.warmup = absl::Seconds(50);
  spec.duration = absl::Seconds(100);
  return spec;
}

RunReport Report(const SimulatedDeployment& deployment, const WorkloadSpec& spec) {
  return Must(Simulate(deployment, spec, {}));
}

double Extra(const RunReport& report, const std::string& name) {
  return std::map(report.extras.begin(), report.extras.end()).at(name);
}

TEST(Simulation, ALoneRequestTakesItsStepsTimes) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kSummary);
  spec.input_tokens = 1000;
  spec.requests = 3;
  const RunReport report = Report(SmallDeployment(), spec);
  EXPECT_TRUE(report.is_simulated);
  EXPECT_NEAR(report.ttft_s.p50, 0.110, 1e-4);
  EXPECT_NEAR(report.itl_s.mean, 0.0101, 1e-6);
}

TEST(Simulation, ARestoreGoesAtTheRateOfItsSlowestLink) {
  SimulatedDeployment deployment = SmallDeployment();
  const RunReport fast = Report(deployment, Documents(4));
  EXPECT_GT(fast.cached_fraction, 0.99);
  EXPECT_NEAR(fast.ttft_s.p50, 30 * 0.002 + 0.011, 0.004);
  deployment.hardware.pcie_rate = 100'000'000;
  EXPECT_NEAR(Report(deployment, Documents(4)).ttft_s.p50, 30 * 0.010 + 0.011, 0.006);
}

TEST(Simulation, WritesCompeteWithReadsAndBlockingLoadsStopDecodes) {
  WorkloadSpec spec = Documents(60);
  spec.output_tokens = 30;
  SimulatedDeployment deployment = SmallDeployment();
  deployment.hardware.device_cache *= 4;
  const RunReport whole = Report(deployment, spec);
  deployment.without = {Mechanism::kWriteOnce};
  EXPECT_GT(Report(deployment, spec).ttft_s.mean, 1.5 * whole.ttft_s.mean);
  deployment.without = {Mechanism::kOverlap};
  EXPECT_GT(Report(deployment, spec).itl_s.mean, 1.05 * whole.itl_s.mean);
}

TEST(Simulation, EachMechanismOfTheSchedulerShortensSomeWait) {
  const auto gain = [](Mechanism mechanism, SimulatedDeployment deployment,
                       const WorkloadSpec& spec, const auto& figure) {
    const double with = figure(Report(deployment, spec));
    deployment.without = {mechanism};
    return figure(Report(deployment, spec)) / with;
  };
  const auto ttft = [](const RunReport& report) { return report.ttft_s.mean; };
  const auto gap = [](const RunReport& report) { return report.gap_s.max; };

  // A long answer runs when a long prompt, its twin and a short one arrive.
  WorkloadSpec trace;
  trace.arrivals = ArrivalPattern::kTrace;
  trace.trace = std::make_shared<Trace>(Must(ParseTrace(R"(
      {"timestamp": 0, "input_length": 10, "output_length": 200}
      {"timestamp": 100, "input_length": 2048, "output_length": 2, "hash_ids": [1, 2, 3, 4]}
      {"timestamp": 101, "input_length": 2048, "output_length": 2, "hash_ids": [1, 2, 3, 4]}
      {"timestamp": 102, "input_length": 200, "output_length": 2})")));
  SimulatedDeployment roomy = SmallDeployment();
  roomy.hardware.device_cache *= 4;
  EXPECT_GT(gain(Mechanism::kCostOrder, roomy, trace, ttft), 1.05);
  EXPECT_GT(gain(Mechanism::kPrefixSharing, roomy, trace, ttft), 1.2);
  EXPECT_GT(gain(Mechanism::kStepBudget, roomy, trace, gap), 3);

  SimulatedDeployment slow_disk = SmallDeployment();
  slow_disk.hardware.nvme_read_rate = 10'000'000;
  EXPECT_GT(gain(Mechanism::kRestoreChoice, slow_disk, Documents(4), ttft), 2);
  EXPECT_GT(gain(Mechanism::kPartialAdmission, SmallDeployment(), Documents(90), ttft), 1.05);
  SimulatedDeployment one_at_a_time = SmallDeployment();
  one_at_a_time.max_num_seqs = 1;
  one_at_a_time.hardware.host_cache = 300'000'000;
  EXPECT_GT(gain(Mechanism::kEarlyLoads, one_at_a_time, Documents(60), ttft), 1.05);
}

TEST(Simulation, AnotherNodeFindsAPrefixOnTheSharedVolume) {
  SimulatedDeployment deployment = SmallDeployment();
  deployment.nodes = 2;
  deployment.policy = "round-robin";
  deployment.hardware.nvme_cache = 0;
  EXPECT_LT(Report(deployment, Documents(9)).cached_fraction, 0.5);
  deployment.hardware.shared_cache = 2'000'000'000;
  const RunReport report = Report(deployment, Documents(9));
  EXPECT_GT(report.cached_fraction, 0.99);
  EXPECT_GT(Extra(report, "shared_hit_fraction"), 0.5);
}

TEST(Simulation, MooncakePullsAPrefixFromAPeerWhenItsHolderIsBusy) {
  SimulatedDeployment deployment = SmallDeployment();
  deployment.nodes = 3;
  deployment.policy = "mooncake";
  WorkloadSpec spec = Documents(100);
  spec.input_tokens = 400;
  EXPECT_GT(Extra(Report(deployment, spec), "peer_hit_fraction"), 0.01);
  deployment.hardware.network_rate = 0;
  EXPECT_EQ(Extra(Report(deployment, spec), "peer_hit_fraction"), 0);
}

TEST(Simulation, TheRouterTriesASecondEngineWhenAQueueIsFull) {
  // Round-robin sends the first, third and fifth request to one engine. The first runs for 5 s, and
  // the third fills the queue.
  WorkloadSpec trace;
  trace.arrivals = ArrivalPattern::kTrace;
  trace.trace = std::make_shared<Trace>(Must(ParseTrace(R"(
      {"timestamp": 0, "input_length": 10, "output_length": 500}
      {"timestamp": 300, "input_length": 10, "output_length": 2}
      {"timestamp": 600, "input_length": 10, "output_length": 2}
      {"timestamp": 900, "input_length": 10, "output_length": 2}
      {"timestamp": 1200, "input_length": 10, "output_length": 2})")));
  SimulatedDeployment deployment = SmallDeployment();
  deployment.policy = "round-robin";
  deployment.max_num_seqs = deployment.max_queue = 1;
  EXPECT_EQ(Report(deployment, trace).failures.at("the queue was full"), 3);
  deployment.nodes = 2;
  EXPECT_EQ(Report(deployment, trace).failed, 0);
}

TEST(Simulation, ASessionThatMovesIsPulledFromItsPeerAndItsFirstTokenForeseen) {
  SimulatedDeployment deployment = SmallDeployment();
  deployment.nodes = 3;
  WorkloadSpec spec = Documents(100);
  spec.input_tokens = 400;
  const RunReport report = Report(deployment, spec);
  EXPECT_GT(Extra(report, "peer_hit_fraction"), 0.01);
  EXPECT_GT(report.cached_fraction, 0.8);
  EXPECT_LT(Extra(report, "ttft_prediction_error"), 0.15);
}

TEST(Simulation, ManyControllersWithLateReportsDoNotStampede) {
  SimulatedDeployment deployment = SmallDeployment();
  deployment.nodes = 8;
  deployment.hardware.nvme_cache = 0;
  deployment.hardware.report_interval = absl::Seconds(1);
  deployment.controllers = 8;
  WorkloadSpec spec = ScenarioSpec(Scenario::kSummary);
  spec.arrivals = ArrivalPattern::kPoisson;
  spec.output_tokens = 1;
  spec.load = 20;
  spec.warmup = absl::Seconds(10);
  spec.requests = 600;
  // Each request takes 0.21 s. A second's requests on one engine would wait 2 s on average.
  EXPECT_LT(Report(deployment, spec).ttft_s.mean, 0.6);
}

TEST(Simulation, EachDisturbanceHasItsEffect) {
  const auto with = [](Disturbance disturbance, int users, int nodes = 1) {
    SimulatedDeployment deployment = SmallDeployment();
    deployment.nodes = nodes;
    deployment.policy = "round-robin";
    deployment.hardware.device_cache *= disturbance == Disturbance::kHotPrompt ? 20 : 1;
    deployment.hardware.context_tokens = 20'000;
    deployment.disturbances = {disturbance};
    return Report(deployment, Documents(users));
  };
  EXPECT_GT(with(Disturbance::kSlowStorage, 4).ttft_s.p50, 0.2);
  EXPECT_NEAR(with(Disturbance::kSlowGpus, 4, 2).itl_s.mean, 1.5 * 0.0101, 0.001);
  EXPECT_NEAR(with(Disturbance::kHotPrompt, 40).mean_input_tokens, 1930 + 0.8 * 16'384, 2500);
  // The first of each user's five questions finds nothing.
  EXPECT_NEAR(with(Disturbance::kReplaceNode, 4).cached_fraction.value(), 0.8, 0.02);
}

TEST(Simulation, AChatsNextTurnFindsTheAnswerCachedToo) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kChat);
  spec.load = 1;
  spec.input_tokens = 10;
  spec.output_tokens = 630;
  spec.turns = spec.requests.emplace(2);
  // The second prompt has 650 tokens. The 640th was the answer's last and has no KV, so only 9 full
  // blocks are cached.
  EXPECT_DOUBLE_EQ(Report(SmallDeployment(), spec).cached_fraction.value(), 576.0 / 660);
}

TEST(Simulation, HitsAreWholeBlocksOfTheSizeGiven) {
  WorkloadSpec spec = Documents(4);
  spec.document_tokens = 1900;
  SimulatedDeployment deployment = SmallDeployment();
  for (const auto& [block_tokens, hit_tokens] : {std::pair(16, 1888), {128, 1792}, {512, 1536}}) {
    SCOPED_TRACE(block_tokens);
    deployment.hardware.block_tokens = block_tokens;
    const RunReport report = Report(deployment, spec);
    EXPECT_NEAR(report.cached_fraction.value(), hit_tokens / 1910.0, 1e-9);
    EXPECT_GT(Extra(report, "nvme_hit_fraction"), 0.5);
  }
  for (const int block_tokens : {0, 8, 100, 8192}) {
    deployment.hardware.block_tokens = block_tokens;
    EXPECT_TRUE(FailsWith(Simulate(deployment, spec, {}), "--block-tokens"));
  }
}

TEST(Simulation, AClosedLoopOfRefusedRequestsEnds) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kSummary);
  spec.input_tokens = 9000;
  spec.duration = absl::Milliseconds(50);
  const RunReport report = Report(SmallDeployment(), spec);
  EXPECT_GT(report.failed, 0);
  EXPECT_EQ(report.failed, report.requests);
}

TEST(Simulation, SaysSoWhenAnswersOutgrowTheDevice) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kReasoning);
  spec.requests = 1;
  EXPECT_TRUE(
      Report(SmallDeployment(), spec).warnings.at(0).starts_with("answers had 62% of the tokens"));
}

SimulatedDeployment Faulty(uint64_t seed) {
  SimulatedDeployment deployment = SmallDeployment();
  deployment.nodes = 2;
  deployment.hardware.gpus_per_node = 2;
  deployment.hardware.pipeline_depth = 1 + static_cast<int>(seed % 2);
  deployment.hardware.host_cache = seed % 3 == 0 ? 0 : 600'000'000;
  deployment.hardware.nvme_cache = 700'000'000;
  deployment.hardware.shared_cache = seed % 4 == 0 ? 0 : 300'000'000;
  deployment.policy = PolicyNames()[seed % PolicyNames().size()];
  deployment.faults = {.cancel = 0.2, .slow_transfer = 0.001, .failed_transfer = 0.01};
  return deployment;
}

WorkloadSpec Crowded(uint64_t seed) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kChat);
  spec.load = 60;
  spec.turns = 5;
  spec.input_tokens = 192;
  spec.output_tokens = 192;
  spec.think_time = absl::Seconds(2);
  spec.requests = 600;
  spec.seed = seed;
  return spec;
}

// Simulate() fails if an audit does, if a request never ends, or if an engine never comes to rest.
TEST(Simulation, UnderFaultsBlocksAreConservedAndEveryRequestEnds) {
  double preemptions = 0;
  double from_nvme = 0;
  for (uint64_t seed = 0; seed < 28; ++seed) {
    const StatusOr<RunReport> report = Simulate(Faulty(seed), Crowded(seed), {});
    ASSERT_TRUE(IsOk(report)) << "seed " << seed;
    EXPECT_EQ(report->requests, 600);
    EXPECT_GT(report->failed, 0);
    EXPECT_EQ(report->failures, (std::map<std::string, int64_t>{{"cancelled", report->failed}}));
    preemptions += Extra(*report, "preemptions");
    from_nvme += Extra(*report, "nvme_hit_fraction");
  }
  EXPECT_GT(preemptions, 0);
  EXPECT_GT(from_nvme, 0);
}

TEST(Simulation, ASeedDecidesEverything) {
  const auto json = [](uint64_t policy, uint64_t seed) {
    RunReport report = Report(Faulty(policy), Crowded(seed));
    report.seed = 0;
    return RenderJson({&report, 1});
  };
  for (uint64_t policy = 0; policy < PolicyNames().size(); ++policy) {
    EXPECT_EQ(json(policy, 1), json(policy, 1));
  }
  EXPECT_NE(json(0, 1), json(0, 2));
}

TEST(Capacity, IsFoundFromAboveAndBelow) {
  const auto up_to = [](double limit) {
    return [limit](double load) -> StatusOr<bool> { return load <= limit; };
  };
  for (const double start : {1.0, 700.0, 5000.0}) {
    const double found = Must(HighestPassingLoad(start, false, up_to(723.4)));
    EXPECT_LE(found, 723.4);
    EXPECT_GE(found * 1.015, 723.4);
    EXPECT_EQ(Must(HighestPassingLoad(start, true, up_to(37.5))), 37);
    EXPECT_EQ(Must(HighestPassingLoad(start, true, up_to(0))), 0);
  }
  EXPECT_TRUE(FailsWith(HighestPassingLoad(1, false, up_to(INFINITY)), "no load"));
}

TEST(Capacity, GrowsWithAnNvmeTier) {
  SimulatedDeployment deployment = SmallDeployment();
  const RunReport tiered = Must(FindCapacity(deployment, Documents(60), {}));
  deployment.hardware.nvme_cache = 0;
  const RunReport plain = Must(FindCapacity(deployment, Documents(60), {}));
  EXPECT_EQ(plain.capacity_unit, "users");
  // One request runs at a time and takes 0.3 s, and each user sends one every 20 s. That allows at
  // most 66 users, and fewer if queues are to stay short.
  EXPECT_LT(plain.capacity.value(), 66);
  EXPECT_GT(plain.capacity.value(), 40);
  EXPECT_GT(tiered.capacity.value(), 1.2 * plain.capacity.value());
}

TEST(Capacity, ASearchUpwardStopsEarlyOnlyWhereTheWholeRunWouldMiss) {
  SimulatedDeployment deployment = SmallDeployment();
  deployment.hardware.nvme_cache = 0;
  deployment.hardware.slo_ttft = absl::Seconds(1);
  const CapacitySearch search{.seeds = 1, .only_upward = true};
  WorkloadSpec spec = ScenarioSpec(Scenario::kSummary);
  spec.arrivals = ArrivalPattern::kPoisson;
  spec.output_tokens = 2;
  spec.duration = absl::Seconds(100);
  spec.load = Must(FindCapacity(deployment, spec, {}, search)).capacity.value();
  EXPECT_TRUE(MeetsTargets({{Report(deployment, spec)}}));
  spec.load *= 1.016;
  EXPECT_FALSE(MeetsTargets({{Report(deployment, spec)}}));
  spec.load *= 3;
  const RunReport hopeless = Must(FindCapacity(deployment, spec, {}, search));
  EXPECT_EQ(hopeless.capacity, 0);
  EXPECT_TRUE(hopeless.was_interrupted);
}

TEST(HardwareProfile, AProfileSurvivesBeingWrittenAndSavedOnWindows) {
  const std::string written = FormatHardware(Must(LoadHardware("h100")));
  const HardwareProfile read =
      Must(ParseHardware("\xEF\xBB\xBF" + absl::StrReplaceAll(written, {{"\n", "\r\n"}})));
  EXPECT_EQ(FormatHardware(read), written);
  EXPECT_EQ(read.device_cache, 55'000'000'000);
  EXPECT_NEAR(read.step.prefill_pair_s, 0.94e-9, 1e-13);
}

TEST(HardwareProfile, MistakesAreNamed) {
  const std::string profile = kSmallProfile;
  EXPECT_TRUE(FailsWith(ParseHardware(profile + "pcie: 1"), "line 11: pcie: no such key"));
  EXPECT_TRUE(FailsWith(ParseHardware(profile + "pcie-rate: 1"), "given twice"));
  EXPECT_TRUE(FailsWith(ParseHardware(profile + "host-cache: lots"), "line 11: host-cache"));
  EXPECT_TRUE(FailsWith(ParseHardware(profile + "pipeline-depth: 3"), "1 or 2"));
  EXPECT_TRUE(FailsWith(ParseHardware("context-tokens: 5"), "step-by-tokens"));
  EXPECT_TRUE(FailsWith(ParseHardware("a: [1"), "line 1"));
  EXPECT_TRUE(FailsWith(LoadHardware("h200"), "h100, samsung or a file"));
}

}  // namespace
}  // namespace rekindle
