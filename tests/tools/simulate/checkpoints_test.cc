// Simulations of models that have a window or a recurrent state.
#include <gtest/gtest.h>

#include "tests/support/status_matchers.h"
#include "tests/tools/simulate/small_deployment.h"
#include "tools/simulate/kv_type_estimate.h"
#include "tools/simulate/routing_policies.h"
#include "tools/simulate/simulation.h"

namespace rekindle {
namespace {

// A page is 1 MB, so a state takes three pages, and so does a block of the window.
constexpr const char* kState = "state-bytes: 2500KB\n";
constexpr const char* kWindow = "window-bytes-per-token: 46875\nwindow-tokens: 128\n";

SimulatedDeployment DeploymentWith(const std::string& keys) {
  SimulatedDeployment deployment;
  deployment.hardware = Must(ParseHardware(kSmallProfile + keys));
  deployment.hardware.device_cache *= 2;
  return deployment;
}

WorkloadSpec Chats(int users, int requests) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kChat);
  spec.load = users;
  spec.turns = 5;
  spec.input_tokens = 300;
  spec.output_tokens = 200;
  spec.think_time = absl::Seconds(2);
  spec.requests = requests;
  return spec;
}

double Figure(const RunReport& report, const std::string& name) {
  return std::map(report.extras.begin(), report.extras.end()).at(name);
}

TEST(SimulatedCheckpoints, ChatsHitAsMuchAsWithFullAttention) {
  const WorkloadSpec spec = Chats(6, 120);
  // The device has room for the running turns' snapshots, but not for those of all users.
  const auto run = [&](const char* keys) {
    SimulatedDeployment deployment = DeploymentWith(keys);
    deployment.hardware.device_cache = 200'000'000;
    return Must(Simulate(deployment, spec, {}));
  };
  const RunReport plain = run("");
  EXPECT_GT(plain.cached_fraction, 0.7);
  for (const char* keys : {kState, kWindow}) {
    SCOPED_TRACE(keys);
    const RunReport report = run(keys);
    // The turns that fit into the run differ a little, because their timing does.
    EXPECT_NEAR(report.cached_fraction.value(), plain.cached_fraction.value(), 0.005);
    EXPECT_GT(Figure(report, "nvme_hit_fraction"), 0.2);
    // A turn adds 500 tokens, which is 7.8 pages, and has a checkpoint at each of its two ends.
    const double checkpoint_pages = keys == kState ? 3 : 6;
    EXPECT_NEAR(Figure(report, "stored_checkpoint_bytes") / Figure(report, "stored_kv_bytes"),
                2 * checkpoint_pages / 7.8, 0.1);
  }
}

// The third prompt shares 1,024 tokens with the first, which took no snapshot there, and 512 with
// the second. Each of those two went to a node of its own.
TEST(SimulatedCheckpoints, TheRouterPrefersASnapshotToMoreKv) {
  WorkloadSpec spec;
  spec.arrivals = ArrivalPattern::kTrace;
  spec.trace = std::make_shared<Trace>(Must(ParseTrace(R"(
      {"timestamp": 0, "input_length": 2048, "output_length": 2, "hash_ids": [1, 2, 3, 4]}
      {"timestamp": 1, "input_length": 520, "output_length": 2, "hash_ids": [1, 5]}
      {"timestamp": 9000, "input_length": 1536, "output_length": 2, "hash_ids": [1, 2, 6]})")));
  SimulatedDeployment deployment = DeploymentWith(kState);
  deployment.nodes = 2;
  deployment.hardware.network_rate = 0;
  const auto hit_tokens = [&] {
    return Must(Simulate(deployment, spec, {})).cached_fraction.value() * (2048 + 520 + 1536);
  };
  EXPECT_NEAR(hit_tokens(), 512, 1e-6);
  deployment.without = {Mechanism::kResumeRouting};
  EXPECT_EQ(hit_tokens(), 0);
}

// Simulate() fails if an audit does, if a request never ends, or if an engine never comes to rest.
TEST(SimulatedCheckpoints, UnderFaultsPagesAreConservedAndEveryRequestEnds) {
  PerTier<double> hits;
  double preemptions = 0;
  for (uint64_t seed = 0; seed < 14; ++seed) {
    SCOPED_TRACE(seed);
    const std::array<std::string, 4> models = {kState, kWindow, std::string(kState) + kWindow,
                                               kWindow};
    SimulatedDeployment deployment = DeploymentWith(models[seed % 4]);
    HardwareProfile& hardware = deployment.hardware;
    if (seed % 4 == 3) hardware.kv_bytes_per_token = 0;
    deployment.nodes = 2;
    hardware.block_tokens = seed % 5 == 0 ? 128 : 64;
    hardware.pipeline_depth = 1 + static_cast<int>(seed / 4 % 2);
    hardware.host_cache = seed % 3 == 0 ? 0 : 600'000'000;
    hardware.nvme_cache = 700'000'000;
    hardware.shared_cache = seed < 7 ? 0 : 900'000'000;
    deployment.policy = PolicyNames()[seed % PolicyNames().size()];
    deployment.faults = {.cancel = 0.2, .slow_transfer = 0.001, .failed_transfer = 0.01};
    WorkloadSpec spec = Chats(20, 200);
    spec.seed = seed;
    const RunReport report = Must(Simulate(deployment, spec, {}));
    EXPECT_EQ(report.failures, (std::map<std::string, int64_t>{{"cancelled", report.failed}}));
    preemptions += Figure(report, "preemptions");
    for (const Tier tier : kTiers) {
      hits[tier] += Figure(report, fmt::format("{}_hit_fraction", TierName(tier)));
    }
  }
  EXPECT_GT(preemptions, 0);
  for (const Tier tier : kTiers) EXPECT_GT(hits[tier], 0) << TierName(tier);
}

TEST(ProfileWithGroups, HasALayoutsPagesAndSurvivesBeingWritten) {
  // The window's layers do not fill its pages, as in Gemma-4-26B-A4B.
  const KvLayout kv = {.full = {5, 16, 2, 512},
                       .window = {25, 16, 8, 256, KvType::k16Bit, 1024},
                       .state = {30, 32, 16, 128, 128, 4}};
  HardwareProfile written = Must(LoadHardware("h100"));
  SetCacheSizes(kv, written);
  HardwareProfile hardware = Must(ParseHardware(FormatHardware(written)));
  EXPECT_EQ(hardware.shape(), kv.shape());
  EXPECT_EQ(hardware.page_bytes(), kv.page_bytes());
  hardware.block_tokens = 512;
  EXPECT_EQ(hardware.shape(), (CacheShape{1, 13, 1024, 7}));
  ASSERT_TRUE(IsOk(UseKvType(KvType::k8Bit, hardware)));
  EXPECT_EQ(hardware.shape(), (CacheShape{1, 13, 1024, 13}));
}

TEST(ProfileWithGroups, MistakesAreNamed) {
  const auto parse = [](const char* keys) {
    return ParseHardware(std::string("base: h100\n") + keys);
  };
  EXPECT_TRUE(FailsWith(parse("window-tokens: 128"), "needs window-bytes-per-token"));
  EXPECT_TRUE(FailsWith(parse("window-bytes-per-token: 1Ki"), "and window-tokens"));
  EXPECT_TRUE(FailsWith(parse("kv-bytes-per-token: 0\nstate-bytes: 1Mi"), "0 beside a window"));
  for (const char* keys : {"state-bytes: 60GB", "state-bytes: 4000TB"}) {
    EXPECT_TRUE(FailsWith(parse(keys), "device-cache must hold"));
  }
  EXPECT_TRUE(FailsWith(ParseHardware("base: mi100-pim\nstate-bytes: 1Mi"), "a window or a state"));
}

}  // namespace
}  // namespace rekindle
