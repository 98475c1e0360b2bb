#include <cmath>
#include <random>

#include "engine/check/blocking.h"
#include "engine/check/filtered_model.h"
#include "engine/check/forward_check.h"
#include "engine/check/kernel_check.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/module/handles.h"
#include "engine/cuda/module/swiglu_plan.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr int kSmallVocab = 77;

Slice SampledSlice(int sequence, int position, int tokens) {
  return SliceOf(sequence, position, tokens, kSmallVocab, true);
}

class CudaKernels : public EmulatedGpuTest {
 protected:
  static Status Check(const ForwardCase& test) {
    CheckedKernels checked;
    return CheckForward(*Open(), KvBlockFormat::kGpu, test, checked);
  }
};

// The parameter is the compute capability and the type of KV, which together choose the kernels.
class CudaAttention : public CudaKernels,
                      public testing::WithParamInterface<std::pair<int, KvType>> {
 protected:
  static Status Check(ForwardCase test) {
    test.shape.kv_type = GetParam().second;
    return CudaKernels::Check(test);
  }
};
INSTANTIATE_TEST_SUITE_P(Architectures, CudaAttention,
                         testing::Values(std::pair(89, KvType::k16Bit),
                                         std::pair(90, KvType::k16Bit),
                                         std::pair(89, KvType::k8Bit),
                                         std::pair(90, KvType::k8Bit)));

TEST_P(CudaAttention, TakesAnyGroupSizeAtEitherHeadSize) {
  emulation::Install({.gpus = {{.compute_capability = GetParam().first}}});
  const std::vector<Step> steps = {
      {{},
       {SampledSlice(0, 0, 65), SampledSlice(1, 0, 2), SampledSlice(2, 0, 1),
        SampledSlice(3, 0, 15)}},
      {{}, {SampledSlice(3, 15, 1), SampledSlice(0, 65, 7), SampledSlice(2, 1, 1)}},
      {{}, {SampledSlice(0, 72, 1), SampledSlice(1, 2, 1), SampledSlice(3, 16, 1)}}};
  const int shapes[][3] = {{3, 3, 64}, {7, 1, 64}, {19, 1, 64}, {8, 2, 128}, {16, 1, 128}};
  for (const auto& [heads, kv_heads, head_size] : shapes) {
    ExampleShape shape = OneLayerShape(40, 8, heads, kv_heads, head_size, kSmallVocab);
    shape.head_norms = heads % 2 == 1;
    shape.scaled = heads == 7;
    EXPECT_TRUE(IsOk(Check({shape, steps, op::Attention::kName})))
        << heads << " heads on " << kv_heads;
  }
  EXPECT_EQ(emulation::Count().bank_conflicts, 0);
}

// With one multiprocessor, the planner cuts almost nothing, so the pipelines wrap around. With
// many, it cuts the contexts into as many ranges as it can.
TEST_P(CudaAttention, TakesLongContextsWholeOrInRanges) {
  const std::vector<Step> steps = {{{}, {SampledSlice(0, 0, 500)}},
                                   {{}, {SampledSlice(0, 500, 11), SampledSlice(1, 0, 383)}},
                                   {{}, {SampledSlice(0, 511, 1), SampledSlice(1, 383, 2)}},
                                   {{}, {SampledSlice(1, 385, 1), SampledSlice(0, 512, 1)}},
                                   // This gives ranges of 5 blocks.
                                   {{}, {SampledSlice(0, 513, 70)}}};
  for (const int multiprocessors : {1, 132}) {
    emulation::Install({.gpus = {{GetParam().first, multiprocessors}}});
    EXPECT_TRUE(
        IsOk(Check({OneLayerShape(16, 8, 3, 3, 64, kSmallVocab), steps, op::Attention::kName})));
    EXPECT_TRUE(
        IsOk(Check({OneLayerShape(16, 8, 2, 2, 128, kSmallVocab), steps, op::Attention::kName})));
  }
}

// With one pair of thread blocks the ring wraps around, and tiles follow each other.
TEST_F(CudaKernels, FuseSwiGluWithItsProductInTilesOfEitherWidth) {
  for (const auto& [intermediate, columns, multiprocessors] :
       {std::tuple(376, 128, 2), std::tuple(328, 112, 2), std::tuple(328, 112, 8)}) {
    emulation::Install({.gpus = {{90, multiprocessors}}});
    ExampleShape shape = OneLayerShape(136, intermediate, 1, 1, 64, kSmallVocab);
    shape.layers = 2;
    const auto plan = cuda::PlanFusedSwiGlu(shape.hidden, intermediate, 381, multiprocessors);
    ASSERT_EQ(plan.value_or(cuda::SwiGluPlan()).tile_columns, columns);
    EXPECT_TRUE(IsOk(Check({shape, {{{}, {SampledSlice(0, 0, 381)}}}, op::GatedLinear::kName})))
        << intermediate;
  }
}

TEST_F(CudaKernels, LeaveSwiGlusProductToCublasWhereTilesFitBadly) {
  for (const int tokens : {1, 256, 300, 544})
    EXPECT_FALSE(cuda::PlanFusedSwiGlu(4096, 14336, tokens, 132)) << tokens;
  for (const int tokens : {512, 2000, 8192})
    EXPECT_TRUE(cuda::PlanFusedSwiGlu(4096, 14336, tokens, 132)) << tokens;
}

TEST_F(CudaKernels, TakeRowsWiderThanAThreadBlock) {
  const std::vector<Step> steps = {
      {{}, {SampledSlice(0, 0, 3), SliceOf(1, 0, 2, kSmallVocab, false)}},
      {{}, {SliceOf(1, 2, 1, kSmallVocab, false)}}};
  EXPECT_TRUE(IsOk(Check({OneLayerShape(8200, 8, 1, 1, 64, kSmallVocab), steps})));
  ExampleShape wide_mlp = OneLayerShape(8, 2056, 34, 2, 64, kSmallVocab);
  wide_mlp.qkv_bias = true;
  EXPECT_TRUE(IsOk(Check({wide_mlp, steps})));
}

// The long step's GEMMs add to the residual themselves, and the short steps leave that to the norm.
TEST_F(CudaKernels, ApplyEveryScaleWhoeverAddsToTheResidual) {
  ExampleShape shape = OneLayerShape(24, 16, 1, 1, 64, kSmallVocab);
  shape.layers = 2;
  shape.scaled = true;
  const std::vector<Step> steps = {{{}, {SampledSlice(0, 0, 260)}},
                                   {{}, {SampledSlice(0, 260, 3)}},
                                   {{}, {SampledSlice(0, 263, 1)}}};
  EXPECT_TRUE(IsOk(Check({shape, steps})));
}

TEST_F(CudaKernels, RotateAccuratelyAtTheEndOfALongContext) {
  Slice slice = SampledSlice(0, 0, 3);
  slice.position = 1000001;
  slice.blocks.assign(BlocksFor(slice.position + 3), 0);
  const auto gpu = Open();
  const Model whole =
      Must(RandomModel(ExampleProgram(OneLayerShape(16, 8, 1, 1, 128, kSmallVocab)), 1, *gpu));
  const auto queries = [&](int ops) {
    const Model model = FilterModel(whole, [&](int index, const Op&) { return index < ops; });
    const auto backend = Must(gpu->NewBackend(model, LimitsFor({{{}, {slice}}})));
    Must(RunAndWait(*backend, {{}, {slice}}));
    return backend->ReadValue(ValuesWritten(model.program.ops.back()).back(), 1);
  };
  const std::vector<float> before = queries(3);
  const std::vector<float> after = queries(4);
  for (int i = 0; i < 64; ++i) {
    const double angle = static_cast<float>(slice.position) * whole.program.rope_frequencies[0][i];
    const double wanted = before[i] * std::cos(angle) - before[i + 64] * std::sin(angle);
    EXPECT_NEAR(after[i], wanted, std::abs(wanted) / 256 + 1e-5) << i;
  }
}

// Runs the sampling kernel on logits that the test chooses.
class CudaSampler : public EmulatedGpuTest {
 protected:
  static SampledToken Sample(std::vector<float> logits, const SampleSpec& sample) {
    const auto vocab = static_cast<int>(logits.size());
    logits.resize((vocab + 7) / 8 * 8, INFINITY);  // The padding must never be sampled.
    std::vector<float> edited(logits.size());
    std::vector<cuda::PackedLogitEdit> edits;
    for (const auto& [token, penalty, add] : sample.edits) edits.push_back({token, penalty, add});
    const int count = std::min(sample.top_logprobs.value_or(-1), vocab);
    const cuda::PackedSampleSpec spec = {sample.temperature,
                                         sample.min_p,
                                         sample.top_k,
                                         sample.top_p,
                                         sample.uniform,
                                         count,
                                         0,
                                         static_cast<int>(edits.size()),
                                         sample.mask.empty() ? -1 : 0};
    Token drawn = -1;
    cuda::PackedSampleResult result = {};
    EXPECT_TRUE(IsOk(cuda::UseGpu(0)));
    const cuda::Stream stream = Must(cuda::NewStream());
    const cuda::SampleArgs args = {
        &spec,  edits.data(), sample.mask.data(), logits.data(), edited.data(), vocab, 0,
        &drawn, &result};
    EXPECT_EQ(cuda::LaunchSample(args, 1, stream.get()), cudaSuccess);
    EXPECT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
    EXPECT_EQ(drawn, result.token);
    SampledToken sampled = {result.token, result.logprob, {}};
    for (int i = 0; i < count; ++i) {
      sampled.top.push_back({result.top_tokens[i], result.top_logprobs[i]});
    }
    return sampled;
  }

  SampleSpec RandomDraw(int vocab) {
    SampleSpec sample;
    sample.temperature = Pick({0.0F, 1e-30F, 0.3F, 1.0F, 2.0F});
    sample.min_p = Pick({0.0F, 0.0F, 0.07F, 1.0F});
    sample.top_k = Pick({0, 0, 1, 5, vocab, 1 << 30});
    sample.top_p = Pick({1.0F, 1.0F, 1e-4F, 0.51F, 0.95F});
    sample.uniform = Pick({0.0F, Uniform(), Uniform(), std::nextafter(1.0F, 0.0F)});
    if (Uniform() < 0.3F) sample.top_logprobs = Pick({0, 3, kMaxTopLogprobs});
    if (Uniform() < 0.3F) {
      for (int i = 0; i < (vocab + 31) / 32; ++i) sample.mask.push_back(random_() & random_());
    }
    for (Token token = Pick({0, vocab}); token < vocab; token += Pick({1, 2, 9})) {
      sample.edits.push_back({token, Pick({1.0F, 1.2F}), Pick({0.0F, 3.0F, -INFINITY})});
    }
    return sample;
  }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  float Uniform() { return static_cast<float>(random_() % 100000) / 100000; }

  std::mt19937 random_{1};
};

TEST_F(CudaSampler, DrawsWhatTheHostDraws) {
  for (int trial = 0; trial < 400; ++trial) {
    std::vector<float> logits(trial % 50 == 0 ? 17001 : Pick({1, 2, 31, 33, 700, 2049}));
    const int kind = trial % 4;
    for (float& logit : logits) {
      logit = 12 * (Uniform() - 0.7F);
      if (kind == 1) logit = std::round(logit / 4);  // This makes ties, and zeros of both signs.
      if (kind == 2 && Uniform() < 0.5F) logit = Pick({NAN, -INFINITY});
      if (kind == 3 && Uniform() < 0.002F) logit = INFINITY;
    }
    const SampleSpec sample = RandomDraw(static_cast<int>(logits.size()));
    ASSERT_TRUE(IsOk(CheckSample(logits, sample, Sample(logits, sample)))) << "trial " << trial;
  }
}

}  // namespace
}  // namespace rekindle
