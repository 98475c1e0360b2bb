#include "engine/cuda/support.h"

#include <fstream>

#include "absl/strings/str_replace.h"
#include "core/base/file.h"
#include "core/base/machine.h"
#include "core/base/units.h"
#include "engine/check/forward_check.h"
#include "engine/models/model_config.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using CudaSupport = EmulatedGpuTest;

ExampleShape SupportedShape() {
  ExampleShape shape = OneLayerShape(8, 8, 1, 1, 64, 9);
  shape.experts = 3;
  shape.chosen_experts = 2;
  shape.expert_width = 8;
  return shape;
}

TEST_F(CudaSupport, ARefusalNamesTheOperationWithOrWithoutAGpu) {
  EXPECT_TRUE(IsOk(CheckCudaSupport(ExampleProgram(SupportedShape()))));
  const std::tuple<void (*)(ExampleShape&), const char*, const char*> faults[] = {
      {[](ExampleShape& s) { s.head_size = 96; }, "Rope", "this model's is 96"},
      {[](ExampleShape& s) { s.hidden = 20; }, "Embed", "embed_tokens.weight has one of 20"},
      {[](ExampleShape& s) { s.intermediate = 12; }, "GatedLinear", "proj.weight has one of 12"},
      {[](ExampleShape& s) { s.expert_width = 4; }, "Experts", "proj.weight has one of 4"},
      {[](ExampleShape& s) { s.expert_width = 65544; }, "Experts", "down_proj.weight has 65544"},
      {[](ExampleShape& s) { s.experts = 1025; }, "Route", "this model has 1025"},
      {[](ExampleShape& s) { s.experts = s.chosen_experts = 33; }, "Route", "chooses 33 of 33"}};
  const auto gpu = Open();
  for (const auto& [spoil, name, reason] : faults) {
    ExampleShape shape = SupportedShape();
    spoil(shape);
    const Program program = ExampleProgram(shape);
    const Status refusal = CheckCudaSupport(program);
    EXPECT_TRUE(FailsWith(refusal, std::string("CUDA cannot run ") + name));
    EXPECT_TRUE(FailsWith(refusal, reason));
    EXPECT_EQ(gpu->Supports(program), refusal);
    EXPECT_EQ(gpu->NewBackend({program, {}}, {1, 1, 1, 1}).status(), refusal);
  }
}

// The configs lose their quantisation, since some name a format that is refused for its own sake.
TEST_F(CudaSupport, TakesTheShapesOfRealModelsWithAWindowOrAState) {
  const auto data = EnvironmentVariable("REKINDLE_TEST_DATA");
  if (!data) GTEST_SKIP() << "REKINDLE_TEST_DATA does not name a folder with configs/";
  emulation::Install({.gpus = {{90, 132, 80 * kGiB}}});
  const auto gpu = Open();
  const TempFolder folder;
  for (const char* name :
       {"Qwen--Qwen3.5-27B", "Qwen--Qwen3.5-35B-A3B", "Qwen--Qwen3.5-397B-A17B",
        "openai--gpt-oss-20b", "openai--gpt-oss-120b", "google--gemma-4-26B-A4B",
        "nvidia--Gemma-4-31B-IT-NVFP4", "nvidia--NVIDIA-Nemotron-3-Super-120B-A12B-FP8",
        "nvidia--NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4"}) {
    std::string text = Must(ReadFile(fmt::format("{}/configs/{}.json", *data, name)));
    text = absl::StrReplaceAll(text, {{"\"quantization_config\"", "\"unused\""}});
    std::ofstream(folder.path() / "config.json") << text;
    const Program program = Must(ReadModelConfig(folder.path())).program;
    ASSERT_TRUE(IsOk(CheckCudaSupport(program))) << name;
    EXPECT_LT(gpu->WorkspaceBytes(program, {0, 8192, 256, 131072}), 6 * kGiB) << name;
  }
}

TEST_F(CudaSupport, RefusesSettingsThatTheKernelsWouldGetWrong) {
  Program unscaled = ExampleProgram(SupportedShape());
  Program capped = unscaled;
  for (Op& op : unscaled.ops) {
    if (auto* attention = std::get_if<op::Attention>(&op)) attention->scale = 0;
  }
  EXPECT_TRUE(FailsWith(CheckCudaSupport(unscaled), "Attention: its kernels take a positive"));
  for (Op& op : capped.ops) {
    if (auto* linear = std::get_if<op::Linear>(&op)) linear->soft_cap = 30;
  }
  EXPECT_TRUE(
      FailsWith(CheckCudaSupport(capped), "Linear: only scores and logits take a soft cap"));
}

}  // namespace
}  // namespace rekindle
