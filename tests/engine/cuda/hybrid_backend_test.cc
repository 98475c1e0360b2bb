// Tests the backend with small random models that keep a window or a state.
#include "engine/check/blocking.h"
#include "engine/check/forward_check.h"
#include "engine/check/hybrid_check.h"
#include "engine/models/example_hybrid.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

class CudaHybrids : public EmulatedGpuTest {
 protected:
  Model ModelOf(HybridFamily family) const {
    return Must(RandomModel(HybridProgram({.family = family}), 1, *gpu_));
  }
  static Slice SliceFor(const Model& model, int sequence, int position, int tokens) {
    const Program& program = model.program;
    return SliceOf(sequence, position, tokens, program.vocab, true, program.kv.shape());
  }

  const std::unique_ptr<Gpu> gpu_ = Open();
};

// Between them, these two have Sum, SigmoidGate and every field of Norm.
TEST_F(CudaHybrids, TheRowKernelsMatchTheReference) {
  CheckedKernels checked;
  for (const HybridFamily family : {HybridFamily::kGemma4Moe, HybridFamily::kQwen35}) {
    EXPECT_TRUE(IsOk(
        CheckHybridKernels(*gpu_, KvBlockFormat::kGpu, {.family = family, .layers = 1}, checked)));
  }
}

TEST_F(CudaHybrids, AfterWarmingUpADecodeStepIsOneGraph) {
  for (const HybridFamily family : {HybridFamily::kGptOss, HybridFamily::kNemotronH}) {
    const Model model = ModelOf(family);
    Step prompts;
    Step decode;
    for (int sequence = 0; sequence < 4; ++sequence) {
      prompts.slices.push_back(SliceFor(model, sequence, 0, 2));
      if (sequence > 0) decode.slices.push_back(SliceFor(model, sequence, 2, 1));
    }
    BackendLimits limits = LimitsFor({prompts, decode});
    limits.warms_up = true;
    const auto backend = Must(gpu_->NewBackend(model, limits));
    Must(RunAndWait(*backend, prompts));
    const emulation::Counts before = emulation::Count();
    EXPECT_EQ(Must(RunAndWait(*backend, decode)).size(), 3);
    EXPECT_EQ(emulation::Count().graph_launches - before.graph_launches, 1);
    EXPECT_EQ(emulation::Count().launches - before.launches, 2);
  }
}

TEST_F(CudaHybrids, RefusesPagesThatWouldTakeAKernelOutOfThePool) {
  using enum HybridFamily;
  const std::tuple<HybridFamily, void (*)(Slice&), const char*> faults[] = {
      {kGptOss, [](Slice& s) { s.window_pages.pop_back(); }, "pages of the window"},
      {kGptOss, [](Slice& s) { s.window_pages[0] = -1; }, "block -1 is not in"},
      {kQwen35, [](Slice& s) { s.state_from.clear(); }, "pages of state"},
      {kQwen35, [](Slice& s) { s.position = 0; }, "must read 0 pages of state"},
      {kQwen35, [](Slice& s) { s.state_to.pop_back(); }, "pages of state"},
      {kQwen35, [](Slice& s) { s.state_from.back() = 9999; }, "block 9999 is not in"},
      {kQwen35, [](Slice& s) { s.state_to.back() = 9999; }, "block 9999 is not in"}};
  for (const auto& [family, spoil, message] : faults) {
    const Model model = ModelOf(family);
    Step step = {{}, {SliceFor(model, 0, 200, 1)}};
    const auto backend = Must(gpu_->NewBackend(model, LimitsFor({step})));
    spoil(step.slices[0]);
    EXPECT_TRUE(FailsWith(RunAndWait(*backend, step), message));
  }
}

}  // namespace
}  // namespace rekindle
