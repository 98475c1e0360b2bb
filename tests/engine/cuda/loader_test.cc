#include "engine/cuda/loader.h"

#include <dlfcn.h>

#include "engine/check/forward_check.h"
#include "engine/check/packed_check.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using Loader = EmulatedGpuTest;

TEST_F(Loader, ListsEveryVisibleGpu) {
  emulation::Install({.gpus = {{90, 132}, {80, 108}}});
  const std::vector<GpuInfo> gpus = Must(ListGpus());
  ASSERT_EQ(gpus.size(), 2);
  EXPECT_EQ(gpus[1].index, 1);
  EXPECT_EQ(gpus[1].compute_capability, 80);
  EXPECT_EQ(gpus[1].multiprocessors, 108);
  EXPECT_TRUE(FailsWith(OpenGpu(2), "no GPU 2 among the 2 visible"));
}

TEST_F(Loader, SaysWhyThereIsNoGpuToUse) {
  emulation::Install({.driver_version = 0});
  EXPECT_TRUE(FailsWith(ListGpus(), "no NVIDIA driver"));
  EXPECT_TRUE(absl::IsNotFound(ListGpus().status()));

  emulation::Install({.gpus = {}});
  EXPECT_TRUE(FailsWith(ListGpus(), "sees no GPU"));
  EXPECT_TRUE(absl::IsNotFound(ListGpus().status()));

  emulation::Install({.driver_version = 11040});
  EXPECT_TRUE(FailsWith(ListGpus(), "driver is too old: it supports CUDA 11.4"));
  EXPECT_FALSE(absl::IsNotFound(ListGpus().status()));

  emulation::Install({.gpus = {{.compute_capability = 75}}});
  EXPECT_TRUE(FailsWith(OpenGpu(0), "too old: its compute capability is 7.5"));
}

TEST_F(Loader, SaysWhatIsWrongWithTheModule) {
  const TempFolder folder;
  const std::filesystem::path path = folder.path() / "module.so";
  UseModule(path.c_str());
  EXPECT_TRUE(FailsWith(ListGpus(), "module.so is missing"));
  WriteFile(path, "not a library");
  EXPECT_TRUE(FailsWith(ListGpus(), "cannot load the CUDA module"));
}

TEST_F(Loader, LooksForTheDriverBeforeTheModule) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  UseModule("");
  EXPECT_TRUE(FailsWith(ListGpus(), "no NVIDIA driver"));
}

// On a machine with a GPU, this runs the whole self-check on it.
TEST_F(Loader, TheRealModuleLoadsAndOpensAGpuOrSaysThatThereIsNone) {
  UseRealModule();
  const StatusOr<std::unique_ptr<Gpu>> gpu = OpenGpu(0);
  EXPECT_TRUE(gpu.ok() || absl::IsNotFound(gpu.status())) << gpu.status();
  EXPECT_EQ(emulation::Count().live_allocations, 0) << "the emulation stood in for CUDA";
}

TEST_F(Loader, PassesTheSelfCheckWithAnH100sPlans) {
  emulation::Install({.gpus = {{90, 132}}});
  EXPECT_TRUE(IsOk(OpenGpu(0)));
}

TEST_F(Loader, TheSelfCheckCoversTheKernelsOfCompactKv) {
  emulation::Install({.gpus = {{90, 132}}});
  EXPECT_TRUE(IsOk(OpenGpu(0, {KvType::k8Bit})));
  for (const auto& [capability, kernel, name] :
       {std::tuple(90, "Rope", "\"RoPE + KV write\""),
        std::tuple(90, "HopperRingAttention", "\"prefill attention\""),
        std::tuple(80, "CompactPrefillAttention", "\"prefill attention\""),
        std::tuple(90, "CompactDecodeAttention", "\"decode attention\"")}) {
    emulation::Install({.gpus = {{capability, 132}}});
    emulation::BreakKernel(kernel);
    EXPECT_TRUE(FailsWith(OpenGpu(0, {KvType::k8Bit}), std::string(name) + " differs")) << kernel;
  }
}

TEST_F(Loader, EachTypeOfKvKeepsTheNameUnderWhichItsBlocksAreStored) {
  EXPECT_EQ(Open()->kv_format(KvType::k16Bit), "cuda-bf16-v1");
  EXPECT_EQ(Open()->kv_format(KvType::k8Bit), "cuda-i8-v1");
}

TEST_F(Loader, TheSelfCheckReachesHoppersOwnKernels) {
  for (const auto& [kernel, name] : {std::pair("HopperPrefillAttention", "\"prefill attention\""),
                                     std::pair("FusedSwiGlu", "\"SwiGLU\"")}) {
    emulation::Install({.gpus = {{90, 132}}});
    emulation::BreakKernel(kernel);
    EXPECT_TRUE(FailsWith(OpenGpu(0), std::string(name) + " differs")) << kernel;
  }
}

TEST_F(Loader, TheSelfCheckNamesTheKernelThatDiffers) {
  const std::pair<const char*, const char*> kernels[] = {
      {"Embed", "\"embedding\""},
      {"Norm", "\"RMSNorm\""},
      {"cublasLtMatmul", "\"matrix product\""},
      {"Rope", "\"RoPE + KV write\""},
      {"PrefillAttention", "\"prefill attention\""},
      {"DecodeAttention", "\"decode attention\""},
      {"MergeAttention", " attention\""},
      {"Gather", "\"row gathering\""},
      {"Activate", "\"SwiGLU\""},
      {"Sample", "\"sampling\""}};
  for (const auto& [kernel, name] : kernels) {
    emulation::BreakKernel(kernel);
    EXPECT_TRUE(FailsWith(OpenGpu(0), std::string(name) + " differs")) << kernel;
  }
}

TEST_F(Loader, TheSelfCheckCoversWhatAModelWithPackedExpertsRuns) {
  emulation::Install({.gpus = {{90, 132}}});
  ExampleShape shape = OneLayerShape(64, 0, 1, 1, 64, 64);
  shape.experts = 4;
  shape.chosen_experts = 2;
  shape.expert_width = 32;
  shape.matrices = {WeightFormat::kFp8, 128};
  const KernelSet kernels = KernelsUsedBy(ExampleProgram(shape));
  emulation::BreakKernel("SumExperts");
  EXPECT_TRUE(FailsWith(OpenGpu(0, kernels), "\"FP8 experts\" differs"));
}

// The next two tests call parts of the self-check directly, which saves repeating its dense cases.
TEST_F(Loader, EveryFormatPassesTheSelfCheckWithAnH100sPlans) {
  emulation::Install({.gpus = {{90, 132}}});
  const auto gpu = Open();
  const KernelSet kernels = AllKernels();
  CheckedKernels checked;
  for (const WeightFormat format : kernels.packed) {
    EXPECT_TRUE(IsOk(CheckPackedKernels(*gpu, KvBlockFormat::kGpu, {}, format, checked)));
  }
  for (const WeightFormat format : kernels.experts) {
    EXPECT_TRUE(IsOk(CheckExpertKernels(*gpu, KvBlockFormat::kGpu, {}, format, checked)));
  }
}

TEST_F(Loader, TheSelfCheckNoticesEachKernelOfPackedWeightsAndExperts) {
  using enum WeightFormat;
  const struct {
    const char* kernel;
    decltype(&CheckPackedKernels) check;
    WeightFormat format;
    const char* name;
  } cases[] = {{"Route", CheckExpertKernels, kFloat, "\"routing\""},
               {"SumExperts", CheckExpertKernels, kFloat, "\"experts\""},
               {"warp_product", CheckExpertKernels, kFloat, "\"experts\""},
               {"hopper_product", CheckExpertKernels, kFloat, "\"experts\""},
               {"GatherInputs", CheckExpertKernels, kFloat, "\"experts\""},
               {"SumSplits", CheckPackedKernels, kInt4, "\"INT4 matrix product\""},
               {"QuantizeInputs", CheckPackedKernels, kFp8, "\"FP8 matrix product\""},
               {"embed_tiled", CheckPackedKernels, kMxfp4, "\"MXFP4 embedding\""}};
  for (const auto& [kernel, check, format, name] : cases) {
    emulation::Install({.gpus = {{90, 132}}});
    emulation::BreakKernel(kernel);
    CheckedKernels checked;
    EXPECT_TRUE(FailsWith(check(*Open(), KvBlockFormat::kGpu, KvType::k16Bit, format, checked),
                          std::string(name) + " differs"))
        << kernel;
  }
}

TEST_F(Loader, TheDefaultPoolTakesWhatIsFreeAndFits) {
  constexpr int64_t kMemoryBytes = 64 << 20;
  emulation::Install({.gpus = {{.memory_bytes = kMemoryBytes}}});
  const auto gpu = Open();
  const Program program = ExampleProgram(OneLayerShape(64, 64, 4, 2, 64, 1000));
  const Model model = Must(RandomModel(program, 1, *gpu));
  BackendLimits limits = {.step_tokens = 2048, .step_slices = 4, .context_tokens = 4096};
  limits.blocks = Must(BlocksThatFit(*gpu, program, limits));
  {
    const auto backend = Must(gpu->NewBackend(model, limits));
    EXPECT_NEAR(Must(gpu->FreeBytes()), kMemoryBytes / 16.0, 64 << 10);
    EXPECT_TRUE(FailsWith(BlocksThatFit(*gpu, program, limits), "no room for KV"));
  }
  limits.blocks *= 2;
  EXPECT_TRUE(FailsWith(gpu->NewBackend(model, limits), "for the KV pool: out of memory"));
}

}  // namespace
}  // namespace rekindle
