// Runs MLPs, experts and recurrent layers through a backend, one operation at a time against the
// reference. The models have no attention, so that they can have real widths and stay quick.
#include <gmock/gmock.h>

#include <algorithm>
#include <tuple>
#include <variant>

#include "engine/check/forward_check.h"
#include "engine/check/reference.h"
#include "engine/cuda/module/product_layout.h"
#include "engine/cuda/module/product_plan.h"
#include "engine/cuda/module/swiglu_plan.h"
#include "engine/cuda/support.h"
#include "engine/models/decoder.h"
#include "engine/models/example_hybrid.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr int kLayersVocab = 70;
constexpr Activation kLayersGelu = {Activation::Kind::kGelu};
// The limit is low enough for random weights to reach it.
constexpr Activation kLayersClamped = {Activation::Kind::kClampedSilu, 1.702F, 1};
constexpr Activation kLayersRelu = {Activation::Kind::kSquaredRelu};
constexpr Encoding kLayersFp8 = {WeightFormat::kFp8, 128};
constexpr Encoding kLayersInt4 = {WeightFormat::kInt4, 32};
constexpr Encoding kLayersMxfp4 = {WeightFormat::kMxfp4, 32};

// A program that starts with an embedding and a norm, whose output is `in`.
struct LayerProgram {
  LayerProgram(int hidden, Encoding encoding) : encoding(encoding) {
    program.vocab = kLayersVocab;
    program.kv.full = {.layers = 1, .heads = 1, .kv_heads = 1, .head_size = 64};
    logits = scope.AddValue(ValueKind::kLogits, kLayersVocab);
    Residual x = scope.Embed("embed", hidden, 1, 1);
    in = scope.Norm("norm", x, 1e-5F);
  }

  void AddMlp(int width, Activation activation) const {
    std::vector<LinearModule> modules = {{"up", width}};
    if (activation.has_gate()) modules.push_back({"gate", width});
    scope.GatedLinear(modules, in, activation);
  }

  // The experts have every bias and scale that an operation can have.
  void AddExperts(int width, Activation activation) const {
    constexpr int kExperts = 3;
    const int hidden = scope.Width(in);
    ExpertModules modules = GatedMlpExperts(scope, kExperts, 2, width);
    modules.activation = activation;
    if (!activation.has_gate()) modules.gate_up.pop_back();
    const int rows = width * static_cast<int>(modules.gate_up.size());
    op::Route route = {.scores = scope.Scores({{"router", kExperts}}, in, true, 0.7F),
                       .top_k = 2,
                       .share_scale = 2.5F,
                       .expert_scales = scope.PreciseVector("expert_scale", kExperts)};
    if (!activation.has_gate()) route.sigmoid_bias = scope.PreciseVector("correction", kExperts);
    const ValueId shared =
        scope.Linear({{"shared", hidden}}, scope.GatedLinear({{"narrow", 64}}, in));
    scope.Experts(modules, op::Experts{.in = in,
                                       .routing = scope.Route(route),
                                       .gate_up_bias = scope.AddVector({{"first", rows}}, kExperts),
                                       .down_bias = scope.AddVector({{"second", hidden}}, kExperts),
                                       .shared = shared,
                                       .shared_gate = scope.PreciseVector("shared_gate", hidden)});
  }

  Program Finish() const {
    Program finished = program;
    for (Weight& weight : finished.weights) {
      if (weight.role != WeightRole::kMatrix && weight.role != WeightRole::kGateUp) continue;
      weight.encoding = encoding;
      weight.encoding.group_columns = std::min(encoding.group_columns, weight.columns);
    }
    return finished;
  }

  Encoding encoding;
  Program program;
  Scope scope{program};
  ValueId logits = 0;
  ValueId in = 0;
};

// The parameter is the compute capability.
class CudaLayers : public EmulatedGpuTest, public testing::WithParamInterface<int> {
 protected:
  CudaLayers() { emulation::Install({.gpus = {{.compute_capability = GetParam()}}}); }

  static void Check(const Program& program, const std::vector<Step>& steps, int first_checked,
                    bool spreads_work) {
    ASSERT_TRUE(IsOk(CheckCudaSupport(program)));
    const auto gpu = Open();
    const auto host = NewReferenceDevice();
    const Model reference = Must(RandomModel(program, 1, *host));
    const Model model = Must(RandomModel(program, 1, *gpu));
    CheckedKernels checked;
    EXPECT_TRUE(
        IsOk(CheckModel(*gpu, KvBlockFormat::kGpu,
                        {model, reference, steps, "", spreads_work, first_checked}, checked)));
  }

  // Runs a step of each number of tokens. Only with `spreads_work` are products split.
  static void Check(const LayerProgram& layer, const std::vector<int>& tokens,
                    bool spreads_work = false) {
    std::vector<Step> steps;
    for (const int count : tokens) {
      steps.push_back(
          {{}, {SliceOf(static_cast<int>(steps.size()), 0, count, kLayersVocab, false)}});
    }
    Check(layer.Finish(), steps, 2, spreads_work);
  }
};
INSTANTIATE_TEST_SUITE_P(Architectures, CudaLayers, testing::Values(89, 90));

// The counts of tokens reach narrow tiles, wide tiles and inputs in FP8.
TEST_P(CudaLayers, ApplyEveryActivationInEveryEncoding) {
  for (const Activation& activation : {kLayersGelu, kLayersClamped, kLayersRelu}) {
    for (const Encoding& encoding :
         {Encoding{}, kLayersFp8, {WeightFormat::kInt8, 32}, kLayersInt4, kLayersMxfp4}) {
      SCOPED_TRACE(fmt::format("activation {}", static_cast<int>(activation.kind)));
      const LayerProgram layer(64, encoding);
      layer.AddMlp(40, activation);
      layer.AddExperts(32, activation);
      Check(layer, {2, 66});
    }
  }
}

// These are the widths of gpt-oss, Nemotron and Gemma, none of which is whole blocks of columns.
// Products this deep are split, so the experts' biases must be added exactly once.
TEST_P(CudaLayers, RunExpertsOfRealWidths) {
  const std::tuple<int, int, Activation, Encoding> cases[] = {
      {2880, 32, kLayersClamped, kLayersMxfp4},
      {32, 2880, kLayersClamped, kLayersMxfp4},
      {2688, 32, kLayersRelu, {}},
      {32, 1856, kLayersRelu, kLayersFp8},
      {32, 704, kLayersGelu, kLayersInt4},
      {2112, 32, kLayersGelu, kLayersFp8}};
  for (const auto& [hidden, width, activation, encoding] : cases) {
    const LayerProgram layer(hidden, encoding);
    layer.AddExperts(width, activation);
    const Program program = layer.Finish();
    const auto& experts = std::get<op::Experts>(program.ops.back());
    const Weight& deep = program.weights[hidden > width ? experts.gate_up : experts.down];
    const cuda::ProductPlanner planner = {GetParam(), emulation::GpuModel().multiprocessors};
    EXPECT_GT(planner.Plan(cuda::TiledLayout(deep), 4, deep.experts).splits, 1);
    Check(layer, {2}, true);
  }
}

TEST_P(CudaLayers, ProjectToRealWidths) {
  for (const Encoding& encoding : {Encoding{}, kLayersFp8, kLayersInt4}) {
    const LayerProgram layer(32, encoding);
    layer.scope.Linear({{"in_proj", 10304}}, layer.in);
    layer.AddMlp(2112, kLayersGelu);
    Check(layer, {2});
  }
}

TEST_P(CudaLayers, GiveScoresOfAnyWidthAndCappedLogits) {
  for (const Encoding& encoding : {Encoding{}, kLayersInt4}) {
    LayerProgram layer(64, {});
    for (const int width : {1, 13, 96}) layer.scope.Scores({{"gates", width}}, layer.in, true, 3);
    layer.program.weights.front().encoding = encoding;
    layer.scope.Append(op::Linear{.in = layer.in, .scale = 4, .soft_cap = 3, .out = layer.logits});
    Check(layer, {5});
  }
}

TEST_P(CudaLayers, FuseAnActivationWithItsProductOnHopper) {
  ASSERT_TRUE(cuda::PlanFusedSwiGlu(64, 112, 257, 0));
  const LayerProgram layer(64, {});
  for (const Activation& activation : {kLayersGelu, kLayersClamped, kLayersRelu}) {
    layer.AddMlp(112, activation);
  }
  Check(layer, {257});
}

// Two layers share the pages. The steps mix decodes with prefills of several chunks, and the last
// is a padded graph. One sequence resumes from another's snapshot, which that one then uses again.
TEST_P(CudaLayers, RunRecurrentLayersInMixedSteps) {
  for (const HybridFamily family : {HybridFamily::kQwen35, HybridFamily::kNemotronH}) {
    Program program = HybridProgram(
        {.family = family, .hidden = 32, .intermediate = 32, .state = {0, 8, 2, 32, 80, 4}});
    std::vector<Op>& ops = program.ops;
    const auto is_norm = [](const Op& op) { return std::holds_alternative<op::GatedNorm>(op); };
    ops.erase(std::find_if(ops.rbegin(), ops.rend(), is_norm).base(), ops.end());
    const auto slice = [&](int sequence, int position, int tokens) {
      return SliceOf(sequence, position, tokens, program.vocab, true, program.kv.shape());
    };
    Slice fork = slice(3, 3, 2);
    fork.state_from = slice(0, 0, 1).state_to;
    const std::vector<Step> steps = {
        {{}, {slice(0, 0, 3), slice(1, 0, 1), slice(2, 0, 67)}},
        {{}, {slice(2, 67, 1), fork, slice(1, 1, 2)}},
        {{}, {slice(0, 3, 1), slice(3, 5, 1), slice(1, 3, 1), slice(2, 68, 1), slice(4, 0, 1)}},
        {{}, {slice(0, 4, 1), slice(4, 1, 1), slice(1, 4, 1)}}};
    Check(program, steps, 0, true);
  }
}

TEST(CudaLayerSupport, RefusesStatesWithLargeKeys) {
  for (const HybridFamily family : {HybridFamily::kQwen35, HybridFamily::kNemotronH}) {
    EXPECT_TRUE(FailsWith(
        CheckCudaSupport(HybridProgram({.family = family, .state = {0, 8, 2, 256, 64, 4}})),
        "its kernels take states with keys of up to 128, and this model's have 256"));
  }
}

}  // namespace
}  // namespace rekindle
