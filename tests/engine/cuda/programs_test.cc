// Runs whole random programs, and parts of them, on an emulated GPU.
#include <gmock/gmock.h>

#include <cmath>

#include "engine/check/blocking.h"
#include "engine/check/filtered_model.h"
#include "engine/check/forward_check.h"
#include "engine/check/reference.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr int kProgramVocab = 70;
constexpr BackendLimits kProgramLimits = {kCheckBlocks, 24, 8, 64};

ExampleShape WithExperts(Encoding encoding = {}) {
  ExampleShape shape = OneLayerShape(64, 32, 2, 1, 64, kProgramVocab);
  shape.layers = 2;
  shape.experts = 11;
  shape.chosen_experts = 3;
  shape.expert_width = 32;
  shape.scaled = true;
  shape.matrices = shape.tables = encoding;
  return shape;
}

// Returns a step in which each of `sequences` sequences computes `tokens` tokens and samples one.
Step StepOf(int sequences, int position, int tokens) {
  Step step;
  for (int i = 0; i < sequences; ++i) {
    step.slices.push_back(SliceOf(i, position, tokens, kProgramVocab, true));
  }
  return step;
}

std::vector<float> LogitsAfter(Backend& backend, const Step& step) {
  Must(RunAndWait(backend, step));
  return backend.ReadLogits();
}

using CudaPrograms = EmulatedGpuTest;

// The parameter is the encoding of all matrices.
class CudaExpertPrograms : public EmulatedGpuTest, public testing::WithParamInterface<Encoding> {};
INSTANTIATE_TEST_SUITE_P(, CudaExpertPrograms,
                         testing::Values(Encoding{}, Encoding{WeightFormat::kFp8, 128},
                                         Encoding{WeightFormat::kInt8, 32},
                                         Encoding{WeightFormat::kInt4, 32, true, true},
                                         Encoding{WeightFormat::kMxfp4, 32}),
                         [](const auto& info) { return std::to_string(info.index); });

// Five sequences replay the graph of eight rows, whose padding rows hold NaN after attention. A
// sixth slice that samples nothing keeps the same step out of the graphs.
TEST_P(CudaExpertPrograms, ADecodeStepIsOneGraphThatComputesWhatItsKernelsDoAlone) {
  const auto gpu = Open();
  const Model model = Must(RandomModel(ExampleProgram(WithExperts(GetParam())), 1, *gpu));
  const auto backend = Must(gpu->NewBackend(model, kProgramLimits));
  Must(RunAndWait(*backend, StepOf(5, 0, 2)));

  for (const int position : {2, 3}) {
    Step decode = StepOf(5, position, 1);
    const emulation::Counts before = emulation::Count();
    Must(RunAndWait(*backend, decode));
    const emulation::Counts after = emulation::Count();
    EXPECT_EQ(after.graph_launches - before.graph_launches, 1);
    // One kernel copies the step in, and one samples.
    EXPECT_EQ(after.launches - before.launches, 2);
    EXPECT_EQ(after.bytes_copied_to_host, before.bytes_copied_to_host);
    const std::vector<float> from_graph = backend->ReadLogits();

    decode.slices.push_back(SliceOf(5, position - 2, 1, kProgramVocab, false));
    EXPECT_EQ(LogitsAfter(*backend, decode), from_graph);
    EXPECT_EQ(emulation::Count().graph_launches, after.graph_launches);
  }
}

TEST_P(CudaExpertPrograms, TheWorkspaceIsWhatTheGpuPredicts) {
  constexpr int64_t kMemoryBytes = 256 << 20;
  emulation::Install({.gpus = {{.memory_bytes = kMemoryBytes}}});
  const auto gpu = Open();
  const Model model = Must(RandomModel(ExampleProgram(WithExperts(GetParam())), 1, *gpu));
  const BackendLimits limits = {1, 2048, 1, 2048};
  const int64_t free_bytes = Must(gpu->FreeBytes());
  const auto backend = Must(gpu->NewBackend(model, limits));
  const int64_t pool_bytes = model.program.kv.page_bytes();
  EXPECT_EQ(free_bytes - Must(gpu->FreeBytes()) - pool_bytes,
            gpu->WorkspaceBytes(model.program, limits) - kMemoryBytes / 16);
}

TEST_F(CudaPrograms, ExpertsMatchTheReferenceWithOrWithoutASharedOne) {
  for (const bool has_shared : {false, true}) {
    ExampleShape shape = WithExperts();
    shape.intermediate = has_shared ? 24 : 0;
    shape.renormalizes = has_shared;
    Step decode = StepOf(2, 11, 1);
    decode.slices.push_back(SliceOf(2, 0, 1, kProgramVocab, true));
    const Step samples_nothing = {{}, {SliceOf(3, 0, 2, kProgramVocab, false)}};
    CheckedKernels checked;
    EXPECT_TRUE(IsOk(CheckForward(*Open(), KvBlockFormat::kGpu,
                                  {shape, {StepOf(2, 0, 11), decode, samples_nothing}}, checked)));
  }
}

// The emulation's new memory holds NaN, which would reach the logits from any buffer that was
// neither written nor zeroed. Only the KV pool is not a value, so Rope stays.
TEST_F(CudaPrograms, AProgramRunsWithoutAnyOneOfItsOperations) {
  const auto gpu = Open();
  ExampleShape shape = WithExperts();
  shape.layers = 1;
  const Model whole = Must(RandomModel(ExampleProgram(shape), 1, *gpu));
  for (int removed = 0; removed < std::ssize(whole.program.ops); ++removed) {
    if (std::holds_alternative<op::Rope>(whole.program.ops[removed])) continue;
    const Model model = FilterModel(whole, [&](int index, const Op&) { return index != removed; });
    const auto backend = Must(gpu->NewBackend(model, {kCheckBlocks, 6, 2, 64}));
    for (const Step& step : {StepOf(2, 0, 3), StepOf(2, 3, 1)}) {
      const std::vector<float> logits = LogitsAfter(*backend, step);
      EXPECT_EQ(logits.size(), 2 * kProgramVocab);
      EXPECT_TRUE(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
          << "without " << NameOf(whole.program.ops[removed]);
    }
  }
  const Model empty = FilterModel(whole, [](int, const Op&) { return false; });
  EXPECT_THAT(LogitsAfter(*Must(gpu->NewBackend(empty, kProgramLimits)), StepOf(1, 0, 2)),
              testing::Each(0));
}

TEST_F(CudaPrograms, EachRopeReadsItsOwnTableOfFrequencies) {
  ExampleShape shape = OneLayerShape(16, 8, 1, 1, 64, kProgramVocab);
  shape.layers = 2;
  Program program = ExampleProgram(shape);
  program.rope_frequencies.emplace_back(32, 0.5F);
  for (Op& op : program.ops) {
    if (auto* rope = std::get_if<op::Rope>(&op)) rope->frequencies = 1 - rope->kv_layer;
  }
  const auto gpu = Open();
  const auto reference = NewReferenceDevice();
  const Model on_gpu = Must(RandomModel(program, 1, *gpu));
  const Model on_reference = Must(RandomModel(program, 1, *reference));
  CheckedKernels checked;
  EXPECT_TRUE(IsOk(
      CheckModel(*gpu, KvBlockFormat::kGpu, {on_gpu, on_reference, {StepOf(1, 0, 9)}}, checked)));
}

// The speed of a dense model was tuned on a GPU with exactly these launches.
TEST_F(CudaPrograms, ADenseLayerTakesNineLaunchesOrEightWithFusedSwiGlu) {
  const auto launches = [](int compute_capability, int layers) {
    emulation::Install({.gpus = {{compute_capability, 2}}});
    const auto gpu = Open();
    ExampleShape shape = OneLayerShape(8, 128, 1, 1, 64, kProgramVocab);
    shape.layers = layers;
    const Model model = Must(RandomModel(ExampleProgram(shape), 1, *gpu));
    const Step step = StepOf(8, 0, 48);
    const auto backend = Must(gpu->NewBackend(model, LimitsFor({step})));
    const int64_t before = emulation::Count().launches;
    Must(RunAndWait(*backend, step));
    return emulation::Count().launches - before;
  };
  EXPECT_EQ(launches(89, 2) - launches(89, 1), 9);
  EXPECT_EQ(launches(90, 2) - launches(90, 1), 8);
}

}  // namespace
}  // namespace rekindle
