// Tests the attention kernels with windows, sinks and wide heads, and every kind of RoPE.
#include <cmath>
#include <cstring>
#include <tuple>

#include "engine/check/blocking.h"
#include "engine/check/forward_check.h"
#include "engine/check/reference.h"
#include "engine/program/builder.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr int kLayerVocab = 77;

struct AttentionLayer {
  int group = 2;  // The query heads for each KV head.
  int kv_heads = 1;
  int window_tokens = 0;
  bool has_sinks = false;
  int rotated_eighths = 8;  // The part of a head that RoPE rotates.
  AttentionOptions options{};
};

// The parameter is the compute capability, the type of KV and the head size, which together with
// the window choose the kernels.
class CudaHeads : public EmulatedGpuTest,
                  public testing::WithParamInterface<std::tuple<int, KvType, int>> {
 protected:
  CudaHeads() { emulation::Install({.gpus = {{std::get<0>(GetParam())}}}); }

  // Returns a program that ends with one Attention. A window's layer is the fourth of its group,
  // beside a full group of another shape, so that it is first neither among the pages nor in its
  // own.
  static Program ProgramOf(AttentionLayer layer) {
    const auto [capability, type, head_size] = GetParam();
    Program program;
    program.vocab = kLayerVocab;
    KvGroup kv = {0, layer.group * layer.kv_heads, layer.kv_heads, head_size, type};
    program.kv.full = kv;
    if (layer.window_tokens > 0) {
      program.kv.full = {2 * layer.kv_heads * head_size / 64, 1, 1, 64, type};
      program.kv.window = {3, kv.heads, kv.kv_heads, head_size, type, layer.window_tokens};
      layer.options.group = CacheGroup::kWindow;
    }
    // An unused table of another length comes first.
    program.rope_frequencies = {std::vector<float>(8), {}};
    layer.options.rope_frequencies = 1;
    for (int i = 0; i < head_size / 16 * layer.rotated_eighths; ++i) {
      program.rope_frequencies[1].push_back(std::pow(0.97F, static_cast<float>(i)));
    }
    const Scope root(program);
    if (layer.has_sinks) layer.options.sinks = root.PreciseVector("attention.sinks", kv.heads);
    Residual residual = root.Embed("embeddings", 16, 4, 1);
    const int left_out = layer.options.values_from_keys ? kv.kv_heads * head_size : 0;
    root.Attention(
        root.Linear({{"qkv", kv.qkv_width() - left_out}}, root.Norm("norm", residual, 1e-6F)),
        layer.options);
    root.AddValue(ValueKind::kLogits, kLayerVocab);
    return program;
  }

  // The first head's sink weighs about as much as 400 keys, so that losing it always shows.
  static Model ModelOf(const Program& program, Device& device) {
    Model model = Must(RandomModel(program, 1, device));
    if (const auto sinks = std::get<op::Attention>(program.ops.back()).sinks) {
      std::vector<float> values(program.weights[*sinks].columns);
      for (size_t head = 0; head < values.size(); ++head)
        values[head] = 6 - static_cast<float>(head);
      const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
      model.weights[*sinks] = Must(device.Upload(
          program.weights[*sinks], {ElementType::kF32, {bytes.begin(), bytes.end()}}));
    }
    return model;
  }

  // Each step is a list of slices, as {sequence, position, tokens}.
  using Slices = std::vector<std::vector<std::array<int, 3>>>;

  static std::vector<Step> StepsOf(const Program& program, const Slices& all) {
    std::vector<Step> steps;
    for (const auto& slices : all) {
      Step& step = steps.emplace_back();
      for (const auto [sequence, position, tokens] : slices) {
        step.slices.push_back(
            SliceOf(sequence, position, tokens, kLayerVocab, true, program.kv.shape()));
      }
    }
    return steps;
  }

  // The emulated pool starts as NaN, so this also shows that unwritten positions reach no result.
  static Status Check(const AttentionLayer& layer, const Slices& slices) {
    const Program program = ProgramOf(layer);
    const auto gpu = Open();
    const auto host = NewReferenceDevice();
    const Model model = ModelOf(program, *gpu);
    const Model reference = ModelOf(program, *host);
    CheckedKernels checked;
    const int rope = static_cast<int>(program.ops.size()) - 2;
    return CheckModel(*gpu, KvBlockFormat::kGpu,
                      {model, reference, StepsOf(program, slices), {}, true, rope}, checked);
  }
};
INSTANTIATE_TEST_SUITE_P(, CudaHeads,
                         testing::Combine(testing::Values(89, 90),
                                          testing::Values(KvType::k16Bit, KvType::k8Bit),
                                          testing::Values(64, 128, 256, 512)),
                         [](const auto& info) {
                           return fmt::format("sm{}_{}bit_{}", std::get<0>(info.param),
                                              std::get<1>(info.param) == KvType::k8Bit ? 8 : 16,
                                              std::get<2>(info.param));
                         });

TEST_P(CudaHeads, TakeTheGroupsOfRealModels) {
  const Slices slices = {{{0, 0, 23}, {1, 0, 1}, {2, 0, 2}}, {{0, 23, 1}, {1, 1, 1}, {2, 2, 1}}};
  for (const AttentionLayer& layer : {AttentionLayer{.group = 2, .kv_heads = 2},
                                      {.group = 6, .has_sinks = true},
                                      {.group = 16}}) {
    EXPECT_TRUE(IsOk(Check(layer, slices))) << layer.group;
  }
  EXPECT_EQ(emulation::Count().bank_conflicts, 0);
}

// The slices end just before, at and just after the end of the first window, and then far behind.
TEST_P(CudaHeads, TakeWindowsOfAnySize) {
  for (const int window : {1, 5, 67}) {
    const int end = std::max(window, 4);
    const Slices slices = {{{0, 0, end - 1}},
                           {{0, end - 1, 1}},
                           {{0, end, 1}},
                           {{0, end + 1, 67}},
                           {{0, end + 68, 1}, {1, 0, 1}},
                           {{0, end + 69, 2}}};
    EXPECT_TRUE(
        IsOk(Check({.group = 1, .window_tokens = window, .has_sinks = window == 5}, slices)))
        << window;
  }
}

// The first step is long enough for the pipelines to wrap around. The planner cuts the last three
// into ranges, and so leaves their sinks to the merge.
TEST_P(CudaHeads, TakeALongWindowWithSinksWholeOrInRanges) {
  emulation::Install({.gpus = {{std::get<0>(GetParam()), 132}}});
  const Slices slices = {
      {{0, 0, 380}}, {{0, 380, 160}}, {{0, 540, 40}}, {{0, 580, 1}, {1, 0, 2}}, {{0, 581, 1}}};
  EXPECT_TRUE(IsOk(Check({.group = 1, .window_tokens = 470, .has_sinks = true}, slices)));
}

TEST_P(CudaHeads, GiveTheSameBitsWhateverThePagesHeldBefore) {
  const auto gpu = Open();
  for (const int window : {0, 3}) {
    const Model model = Must(RandomModel(ProgramOf({.window_tokens = window}), 1, *gpu));
    const std::vector<Step> steps = StepsOf(model.program, {{{0, 0, 5}}, {{0, 5, 1}}});
    const auto page = Must(gpu->AllocateHost(model.program.kv.page_bytes()));
    const auto results_after = [&](uint16_t bits) {
      const auto backend = Must(gpu->NewBackend(model, LimitsFor(steps)));
      for (size_t at = 0; at < page->bytes().size(); at += sizeof bits) {
        std::memcpy(&page->bytes()[at], &bits, sizeof bits);
      }
      for (const auto* pages : {&steps[0].slices[0].blocks, &steps[0].slices[0].window_pages}) {
        for (const BlockId id : *pages) {
          EXPECT_TRUE(IsOk(CopyToDeviceAndWait(*backend, page->bytes(), id)));
        }
      }
      std::vector<std::vector<float>> results;
      for (const Step& step : steps) {
        Must(RunAndWait(*backend, step));
        results.push_back(backend->ReadValue(ValuesWritten(model.program.ops.back()).back(),
                                             static_cast<int>(step.slices[0].tokens.size())));
      }
      return results;
    };
    const auto clean = results_after(0);
    // These are minus infinity and the largest finite number. The other tests have NaN.
    for (const uint16_t bits : {0xff80, 0x7f7f}) {
      EXPECT_TRUE(results_after(bits) == clean) << bits << " with a window of " << window;
    }
  }
}

TEST_P(CudaHeads, RotateAnyPartOfAHeadAndNormaliseAsAsked) {
  const Slices slices = {{{0, 0, 7}}, {{0, 7, 1}}};
  const AttentionOptions offset = {.head_norm_epsilon = 1e-6F, .scale_offset = 1};
  const AttentionOptions shared = {
      .head_norm_epsilon = 1e-6F, .values_from_keys = true, .normalizes_values = true};
  for (const AttentionLayer& layer : {AttentionLayer{.rotated_eighths = 0},
                                      {.kv_heads = 3, .rotated_eighths = 2, .options = offset},
                                      {.window_tokens = 4, .rotated_eighths = 6, .options = shared},
                                      {.kv_heads = 2, .options = shared}}) {
    EXPECT_TRUE(IsOk(Check(layer, slices))) << layer.rotated_eighths;
  }
}

}  // namespace
}  // namespace rekindle
