#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "core/base/units.h"
#include "tests/support/status_matchers.h"
#include "tools/pricing/sizing.h"
#include "tools/report/render.h"
#include "tools/simulate/capacity.h"
#include "tools/simulate/simulation.h"

namespace rekindle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr int64_t kTiB = 1024 * kGiB;
constexpr int64_t kMB = 1'000'000;

// A block is 1 MB. A GPU holds 4 of the documents below, and computes one in longer than the
// target.
constexpr const char* kProfile = R"(gpus-per-node: 2
kv-bytes-per-token: 15625
context-tokens: 8192
pipeline-depth: 2
report-interval: 500ms
step-by-tokens: {1: 11ms, 101: 111ms}
device-cache: 22MB
nvme-cache: 200MB
pcie-rate: 1GB
nvme-read-rate: 500MB
nvme-write-rate: 500MB
slo-ttft: 200ms
slo-itl: 1s
)";

SizingSetup SmallSetup() {
  SizingSetup setup;
  setup.deployment.hardware = Must(ParseHardware(kProfile));
  setup.options.slo_ttft = setup.deployment.hardware.slo_ttft;
  setup.options.slo_itl = setup.deployment.hardware.slo_itl;
  setup.price_model.prices.gpu_hour = 1;
  setup.seeds = 1;
  return setup;
}

double TibMonth(double dollars_per_hour, int64_t size_bytes) {
  return dollars_per_hour * 730 * kTiB / static_cast<double>(size_bytes);
}

WorkloadSpec Documents(int users) {
  WorkloadSpec spec = ScenarioSpec(Scenario::kDocuments);
  spec.load = users;
  spec.document_tokens = 5 * kBlockTokens;
  spec.input_tokens = 10;
  spec.output_tokens = 2;
  spec.warmup = absl::Seconds(80);
  spec.duration = absl::Seconds(40);
  return spec;
}

// Returns a priced run of two nodes that make 1,000 tokens/s. Each has 4 GPUs, 1 TiB of host cache
// and 10 TiB of NVMe.
RunReport PricedExample(std::vector<std::pair<std::string, double>> extras) {
  SimulatedDeployment deployment = SmallSetup().deployment;
  deployment.nodes = 2;
  deployment.hardware.gpus_per_node = 4;
  deployment.hardware.host_cache = kTiB;
  deployment.hardware.nvme_cache = 10 * kTiB;
  deployment.hardware.shared_cache = 5 * kTiB;
  PriceModel price_model;
  price_model.prices = {.gpu_hour = 2,
                        .host_tib_month = 146,
                        .nvme_tib_month = 7.3,
                        .shared_tib_month = 14.6,
                        .kwh = 0.1,
                        .buy_node = 26'280};
  RunReport run;
  run.output_tokens_per_s = 1000;
  run.extras = std::move(extras);
  price_model.Price(deployment, run);
  return run;
}

TEST(PriceModel, GivesTheFiguresWorkedOutByHand) {
  const RunReport run = PricedExample({{"gpu_busy_fraction", 0.5}});
  const RunCost& cost = *run.cost;
  // The watts are 8 x 400 for GPUs, 8 x 200 for their nodes, 2 x 150 for host cache and 20 x 2 for
  // NVMe.
  EXPECT_DOUBLE_EQ(cost.watts, 5140);
  EXPECT_THAT(cost.dollars_per_hour.values,
              testing::Pointwise(testing::DoubleNear(1e-9), {16.0, 2.0, 0.4, 0.2, 0.1, 0.514}));
  // 19.214 dollars buy 3.6 million tokens.
  EXPECT_NEAR(*cost.dollars_per_million_tokens(), 5.3372, 1e-4);
  EXPECT_NEAR(*cost.tokens_per_dollar(), 187'363, 1);
  EXPECT_NEAR(*cost.tokens_per_joule(), 0.19455, 1e-5);
  EXPECT_THAT(run.warnings, testing::IsEmpty());
}

TEST(PriceModel, TakesTheGpusAsBusyIfARunIsTooShortToTell) {
  const RunReport run = PricedExample({});
  EXPECT_DOUBLE_EQ(run.cost->watts, 5140 + 8 * 300);
  EXPECT_THAT(run.warnings, ElementsAre(HasSubstr("too short")));
}

TEST(PriceModel, AGpuThatWaitsForALoadDrawsIdlePower) {
  SizingSetup setup = SmallSetup();
  setup.deployment.hardware.gpus_per_node = 1;
  setup.deployment.without = {Mechanism::kOverlap};
  setup.deployment.blocking_load_rate = 10 * kMB;
  setup.price_model.power = {.gpu_idle_watts = 0, .gpu_busy_watts = 1000, .node_watts = 0};
  WorkloadSpec spec = Documents(10);
  spec.duration = absl::Seconds(400);
  RunReport run = Must(Simulate(setup.deployment, spec, setup.options));
  setup.price_model.Price(setup.deployment, run);
  // Every 2 s, a load takes 500 ms, and steps of 10 tokens and of 1 take 31 ms.
  ASSERT_GT(std::map(run.extras.begin(), run.extras.end()).at("gpu_busy_fraction"), 0.2);
  EXPECT_NEAR(run.cost->watts, 15.5, 2);
}

TEST(Render, ShowsCostsAndCallsPowerAnEstimate) {
  const RunReport runs[] = {PricedExample({{"gpu_busy_fraction", 0.5}}), PricedExample({})};
  for (const std::string& text : {RenderTable({runs, 1}), RenderTable(runs), RenderHtml(runs)}) {
    EXPECT_THAT(text, testing::AllOf(HasSubstr("5.34"), HasSubstr("187363"), HasSubstr("5140"),
                                     HasSubstr("0.195"), HasSubstr("(est")));
  }
  EXPECT_THAT(RenderTable({runs, 1}),
              HasSubstr("19.2: gpu 16, node 2, host 0.4, nvme 0.2, shared 0.1, electricity 0.514"));
}

TEST(Render, ARunWithoutTokensHasNoCostPerToken) {
  RunReport runs[] = {PricedExample({})};
  runs[0].cost->tokens_per_s = 0;
  EXPECT_THAT(RenderJson(runs), HasSubstr("\"dollars_per_million_output_tokens\": null"));
  EXPECT_THAT(RenderHtml(runs) + RenderTable(runs), Not(testing::ContainsRegex("nan|inf[^o]")));
}

TEST(Render, AdviceStaysText) {
  const SizingAdvice advice = {{"<script>\x1b"}, "<script>\x1b", {}, std::nullopt};
  EXPECT_THAT(RenderHtml({}, &advice), Not(HasSubstr("<script")));
  EXPECT_THAT(RenderHtml({}, &advice), HasSubstr("&lt;script&gt;"));
  EXPECT_THAT(RenderTable({}, &advice), Not(HasSubstr("\x1b")));
}

TEST(GpuCounts, SpreadEvenlyOverTheFewestNodes) {
  EXPECT_THAT(GpuCounts(17, 4), ElementsAre(1, 2, 3, 4, 6, 8, 9, 12, 16));
}

// Returns every candidate that meets the targets, with its run.
std::vector<std::pair<SimulatedDeployment, RunReport>> AllThatPass(
    const SizingSetup& setup, const SizingCandidates& candidates, const WorkloadSpec& spec) {
  std::vector<std::pair<SimulatedDeployment, RunReport>> passing;
  SimulatedDeployment deployment = setup.deployment;
  for (const int gpus : candidates.gpus) {
    deployment.nodes = (gpus + 1) / 2;
    deployment.hardware.gpus_per_node = std::min(gpus, 2);
    for (const int64_t host_bytes : candidates.host_bytes) {
      for (const int64_t nvme_bytes : candidates.nvme_bytes) {
        deployment.hardware.host_cache = host_bytes;
        deployment.hardware.nvme_cache = nvme_bytes;
        const RunReport run = Must(Simulate(deployment, spec, setup.options));
        if (MeetsTargets({&run, 1})) passing.emplace_back(deployment, run);
      }
    }
  }
  return passing;
}

TEST(FindCheapest, AgreesWithTryingEverythingInFewerRuns) {
  SizingSetup setup = SmallSetup();
  const SizingCandidates candidates = {
      GpuCounts(8, 2), {0, 40 * kMB, 200 * kMB}, {0, 50 * kMB, 200 * kMB}};
  const WorkloadSpec spec = Documents(14);
  auto passing = AllThatPass(setup, candidates, spec);
  std::set<std::tuple<int, int64_t, int64_t>> winners;
  int guess = 0;
  for (const double host : {0.3, 3.0, 30.0}) {
    for (const double nvme : {0.2, 2.0, 20.0}) {
      for (const double kwh : {0.0, 5.0}) {
        setup.price_model.prices.host_tib_month = TibMonth(host, 200 * kMB);
        setup.price_model.prices.nvme_tib_month = TibMonth(nvme, 200 * kMB);
        setup.price_model.prices.kwh = kwh;
        double least = HUGE_VAL;
        for (auto& [deployment, run] : passing) {
          setup.price_model.Price(deployment, run);
          least = std::min(least, run.cost->dollars_per_hour.total());
        }
        const CheapestDeployment found = Must(FindCheapest(setup, candidates, spec, guess++ % 10));
        const RunCost& cost = *found.run.value().cost;
        EXPECT_DOUBLE_EQ(cost.dollars_per_hour.total(), least) << host << " " << nvme << " " << kwh;
        EXPECT_LE(found.tried, 45 / 2);
        winners.emplace(cost.equipment.gpus, cost.equipment.host_bytes, cost.equipment.nvme_bytes);
      }
    }
  }
  EXPECT_GE(winners.size(), 3);  // Host cache, NVMe and more GPUs each win at some prices.
}

SizingResult SizeFor(double nvme_dollars_per_hour, int most_gpus, const WorkloadSpec& spec) {
  SizingSetup setup = SmallSetup();
  setup.price_model.prices.nvme_tib_month = TibMonth(nvme_dollars_per_hour, 200 * kMB);
  return Must(SizeDeployment(setup, {GpuCounts(most_gpus, 2), {0}, {200 * kMB}}, {&spec, 1}));
}

TEST(Sizing, CheapNvmePaysOnceTheDocumentsOutgrowOneGpu) {
  const SizingResult answer = SizeFor(0.5, 16, Documents(28));
  EXPECT_EQ(answer.advice.nvme_pays_from, 5);
  EXPECT_THAT(
      answer.advice.findings,
      ElementsAre(HasSubstr("For 28 users: 1 GPU with no host cache and 191 MiB of NVMe, at "
                            "1.5 dollars an hour. Without NVMe: "),
                  "NVMe pays from 5 users, and not at 4 users."));
  for (const size_t index : answer.advice.cheapest_runs) {
    const RunReport& run = answer.runs[index];
    EXPECT_EQ(run.cost->equipment.nvme_bytes > 0, run.load_amount >= 5) << run.load;
  }
}

TEST(Sizing, DearerNvmeMustSaveMoreGpus) {
  // At this price NVMe costs more than a second GPU, and two GPUs hold 8 documents only if those
  // are evenly spread.
  EXPECT_NEAR(SizeFor(1.5, 16, Documents(14)).advice.nvme_pays_from.value(), 8, 1);
  const SizingAdvice never = SizeFor(100, 16, Documents(14)).advice;
  EXPECT_EQ(never.nvme_pays_from, std::nullopt);
  EXPECT_EQ(never.findings.back(), "NVMe pays at no load tried, up to 14 users.");
}

TEST(Sizing, SaysWhenNothingMeetsTheTargets) {
  EXPECT_THAT(SizeFor(100, 1, Documents(8)).advice.findings[0],
              HasSubstr("Without NVMe: nothing searched meets the targets"));
  WorkloadSpec long_questions = Documents(4);
  long_questions.input_tokens = 300;
  const SizingResult answer = SizeFor(1, 2, long_questions);
  EXPECT_THAT(answer.runs, testing::IsEmpty());
  EXPECT_THAT(answer.advice.findings[0], HasSubstr("For 4 users, nothing searched meets"));
}

}  // namespace
}  // namespace rekindle
