#include "tools/simulate/near_memory.h"

#include <gtest/gtest.h>

#include <numeric>

#include "bench/micro/near_memory/step_energy.h"
#include "tests/support/status_matchers.h"
#include "tools/simulate/simulation.h"

namespace rekindle {
namespace {

using Kind = NearMemory::Kind;

// The figures are round. A token of context is 1 MB, and takes 1 MFLOP for each query. That is 1 us
// on the GPU and 0.25 us in the unit. Attention's 20 calls take 0.2 ms. Queries and results take
// 2 us to exchange, and scores are 1% of the size of the KV.
constexpr const char* kProfile = R"(kv-bytes-per-token: 1MB
context-tokens: 8192
step-by-tokens: {1: 10ms, 101: 20ms}
step-per-decode-context: 1us
step-per-prefill-pair: 10ns
device-cache: 20GB
host-cache: 100GB
pcie-rate: 10GB
layers: 10
query-heads: 125
head-size: 200
weight-bytes: 8GB
near-memory: in-memory
near-memory-rate: 4TB
near-memory-flops: 4T
near-memory-round-trip: 10us
)";

HardwareProfile InMemory() { return Must(ParseHardware(kProfile)); }

// This unit is four times slower than the GPU. Its 10 calls take 0.1 ms, and so do a query and its
// result.
HardwareProfile Host() {
  HardwareProfile hardware = InMemory();
  hardware.near_memory.kind = Kind::kHost;
  hardware.near_memory.rate = 250'000'000'000;
  return hardware;
}

// Each call with a different `owner` has blocks of its own.
Slice SliceAt(int position, int tokens = 1, int owner = 0) {
  Slice slice;
  slice.position = position;
  slice.tokens.resize(tokens);
  slice.blocks.resize(BlocksFor(position + tokens));
  std::iota(slice.blocks.begin(), slice.blocks.end(), 1000 * owner);
  return slice;
}

Step Decodes(int batch, int position) {
  Step step;
  for (int i = 0; i < batch; ++i) step.slices.push_back(SliceAt(position, 1, i));
  return step;
}

OffloadPlan Once(const HardwareProfile& hardware, const Step& step) {
  return NearMemoryPlanner(hardware).Plan(step);
}

TEST(NearMemory, ADecodeGoesThereAndAPromptBesideItStays) {
  const OffloadPlan offload = Once(InMemory(), {{}, {SliceAt(4000, 64, 1), SliceAt(1000)}});
  EXPECT_EQ(offload.attentions, 1);
  EXPECT_EQ(offload.calls, 20);
  EXPECT_NEAR(offload.unit_s, 250e-6, 1e-9);
  EXPECT_NEAR(offload.saved_s, (1000 - 250 - 200 - 10 - 2) * 1e-6, 1e-9);
}

TEST(NearMemory, QueryHeadsThatShareKvRaiseTheIntensityUntilNothingIsGained) {
  HardwareProfile hardware = InMemory();
  hardware.model.query_heads *= 2;
  EXPECT_NEAR(Once(hardware, Decodes(1, 4000)).unit_s, 2e-3, 1e-9);
  hardware.model.query_heads *= 2;
  EXPECT_EQ(Once(hardware, Decodes(1, 4000)).attentions, 0);
}

TEST(NearMemory, SmallAttentionsPayOnlyWhenGroupedIntoOneCall) {
  HardwareProfile hardware = InMemory();
  EXPECT_EQ(Once(hardware, Decodes(1, 100)).attentions, 0);
  const OffloadPlan grouped = Once(hardware, Decodes(16, 100));
  EXPECT_EQ(grouped.attentions, 16);
  EXPECT_EQ(grouped.calls, 20);

  hardware.near_memory.group = 1;
  EXPECT_EQ(Once(hardware, Decodes(16, 100)).saved_s, 0);
  // A third call, for the last two, would cost more than it saves.
  hardware.near_memory.group = 7;
  const OffloadPlan limited = Once(hardware, Decodes(16, 100));
  EXPECT_EQ(limited.attentions, 14);
  EXPECT_EQ(limited.calls, 40);
}

TEST(NearMemory, ACallIsPaddedToWholeTilesOnce) {
  HardwareProfile hardware = InMemory();
  hardware.near_memory.tile = 50'000'000;  // A tile holds 1,000 tokens.
  EXPECT_NEAR(Once(hardware, Decodes(3, 900)).unit_s, 750e-6, 1e-9);
}

TEST(NearMemory, KvIsLaidOutOnceWaitingHasCostAsMuch) {
  HardwareProfile hardware = InMemory();
  // Converting the context takes 2 ms, and a step can then save 0.538 ms.
  hardware.near_memory.layout_rate = 500'000'000'000;
  NearMemoryPlanner planner(hardware);
  int position = 1000;
  for (; position < 1003; ++position) EXPECT_EQ(planner.Plan(Decodes(1, position)).attentions, 0);
  EXPECT_NEAR(planner.Plan(Decodes(1, position++)).saved_s, 0.54e-3 - 2e-3, 1e-5);
  // From then on only the newest token is converted, even when it starts a new block.
  for (; position < 1030; ++position) {
    EXPECT_NEAR(planner.Plan(Decodes(1, position)).saved_s, (0.74 * position - 204) * 1e-6, 1e-9);
  }
  // Another request at the same position inherits nothing.
  EXPECT_EQ(planner.Plan({{}, {SliceAt(position, 1, 7)}}).attentions, 0);
}

TEST(NearMemory, ProductsGoThereOnlyWithACopyOfTheWeightsAndFewTokens) {
  HardwareProfile hardware = InMemory();
  EXPECT_FALSE(Once(hardware, Decodes(1, 0)).products);
  hardware.near_memory.weights = 4'000'000'000;
  EXPECT_NEAR(Once(hardware, Decodes(1, 0)).saved_s, 4e-3 - 1e-3 - 0.2e-3, 1e-9);
  EXPECT_TRUE(Once(hardware, Decodes(3, 0)).products);
  EXPECT_FALSE(Once(hardware, Decodes(4, 0)).products);
}

TEST(NearMemory, TheHostTakesTheShareThatEndsWithTheGpus) {
  HardwareProfile hardware = Host();
  const OffloadPlan alone = Once(hardware, Decodes(1, 5200));
  EXPECT_NEAR(alone.saved_s, 1e-3, 2e-6);
  EXPECT_NEAR(alone.unit_s, 4e-3, 8e-6);
  hardware.gpus_per_node = 6;
  EXPECT_NEAR(Once(hardware, Decodes(1, 5200)).saved_s, 0.2e-3, 2e-6);
  EXPECT_EQ(Once(hardware, Decodes(1, 150)).attentions, 0);
}

TEST(NearMemory, TheHostReadsOnlyWhatItsTierCanHold) {
  HardwareProfile hardware = Host();
  EXPECT_EQ(Once(hardware, Decodes(100, kBlockTokens - 1)).attentions, 0);
  hardware.host_cache = 300'000'000;
  EXPECT_NEAR(Once(hardware, Decodes(2, 5200)).saved_s, 0.3e-3, 1e-9);
  hardware.host_cache = 0;
  EXPECT_EQ(Once(hardware, Decodes(2, 5200)).attentions, 0);
}

TEST(NearMemory, TheGpuWaitsForItsMemoryButNotForTheHost) {
  HardwareProfile hardware = InMemory();
  hardware.gpus_per_node = 4;
  hardware.near_memory.gpu_watts = 300;
  hardware.near_memory.gpu_waiting_watts = 100;
  hardware.near_memory.watts = 40;
  const OffloadPlan offload = {.saved_s = 3, .unit_s = 1};
  EXPECT_DOUBLE_EQ(StepJoules(hardware, offload, 10), 6 * 300 + 100 + 40);
  hardware.near_memory.kind = Kind::kHost;
  EXPECT_DOUBLE_EQ(StepJoules(hardware, offload, 10), 7 * 300 + 10);
}

TEST(NearMemory, ARunTakesThePlannedTimes) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kSummary);
  spec.input_tokens = 3950;
  spec.output_tokens = 101;
  spec.requests = 2;
  const auto itl_s = [&](const HardwareProfile& hardware) {
    SimulatedDeployment deployment;
    deployment.hardware = hardware;
    return Must(Simulate(deployment, spec, {})).itl_s.mean;
  };
  HardwareProfile hardware = InMemory();
  const double in_memory_s = 10e-3 + (0.26 * 4000 + 202) * 1e-6;
  EXPECT_NEAR(itl_s(hardware), in_memory_s, 2e-6);
  // The conversion costs as much as three steps save, so two steps run on the GPU first. Its cost
  // is then paid once.
  hardware.near_memory.layout_rate = 500'000'000'000;
  EXPECT_NEAR(itl_s(hardware), in_memory_s + (2 * 2.72e-3 + 8.1e-3) / 100, 2e-6);
  EXPECT_NEAR(itl_s(Host()), 14e-3 - 0.76e-3, 2e-6);
  hardware.near_memory.kind = Kind::kNone;
  EXPECT_NEAR(itl_s(hardware), 14e-3, 2e-6);
}

TEST(NearMemory, AProfileBuildsOnAShippedOneAndSurvivesBeingWritten) {
  const std::string written = FormatHardware(Must(LoadHardware("mi100-pim")));
  const HardwareProfile read = Must(ParseHardware(written));
  EXPECT_EQ(read.near_memory.kind, Kind::kInMemory);
  EXPECT_EQ(FormatHardware(read), written);
  EXPECT_EQ(FormatHardware(Must(ParseHardware("near-memory: none\nbase: h100-host"))),
            FormatHardware(Must(LoadHardware("h100"))));
  const HardwareProfile changed =
      Must(ParseHardware("base: h100\nstep-by-tokens: {1: 1ms, 9: 2ms}"));
  EXPECT_EQ(changed.step.by_tokens.size(), 2);
}

TEST(NearMemory, MistakesAreNamed) {
  for (const auto& [yaml, message] : {
           std::pair("base: h200", "line 1: base: \"h200\" is none of"),
           {"base: [h100]", "line 1: base"},
           {"base: h100\nbase: h100", "given twice"},
           {"base: h100\nnear-memory: pim", "line 2: near-memory: \"pim\" is not"},
           {"base: h100\nnear-memory-rate: 1TB", "line 2: near-memory-rate: needs near-memory"},
           {"base: h100\nnear-memory: host", "needs near-memory-rate"},
           {"base: mi100-pim\nlayers: 0", "needs layers"},
           {"base: mi100-pim\nstep-per-decode-context: 0s", "needs step-per-decode-context"},
           {"base: mi100-pim\nnear-memory: host", "needs pcie-rate"},
           {"base: mi100-pim\nnear-memory-weights: 14GB", "exceed weight-bytes"},
           {"base: h100-host\nnear-memory-weights: 1GB", "needs near-memory: in-memory"},
       }) {
    EXPECT_TRUE(FailsWith(ParseHardware(yaml), message)) << yaml;
  }
}

}  // namespace
}  // namespace rekindle
