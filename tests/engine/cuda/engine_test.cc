// Runs the tiny models on an emulated GPU, through the agent, its engine loop and its tiers.
#include <optional>

#include "agent/agent.h"
#include "engine/check/blocking.h"
#include "engine/cpu/cpu_device.h"
#include "engine/models/model_config.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/streams.h"

namespace rekindle {
namespace {

constexpr int kContext = 256;
constexpr int kPoolBlocks = 6;
// The GPU rounds activations to BF16, by up to 2^-8, some twenty times on the way to logits that
// span a few units, whereas the CPU keeps FP32. A wrong key or position moves a logit by about 1.
constexpr float kTolerance = 0.1F;

// The usual policy would compute a block again if the test's disk happened to be slow.
struct AlwaysLoad final : RestorePolicy {
  int BlocksToCompute(const RequestDemand&, const EngineLoad&,
                      const PerTier<Link>&) const override {
    return 0;
  }
};

// A tiny model's name, and the type of KV on the GPU. The CPU always uses 16 bits.
using TinyModelCase = std::pair<const char*, KvType>;

class CudaEngine : public EmulatedGpuTest, public testing::WithParamInterface<TinyModelCase> {
 protected:
  Model Load(KvType kv_type, Device& device) const {
    Program program = config_.program;
    program.kv.set_type(kv_type);
    return Must(LoadModel(program, config_.quantization, Must(OpenWeights(folder_)), device));
  }

  // The pool has room for kPoolBlocks of each group of attention, and for three states.
  int PoolPages() const {
    const CacheShape shape = on_gpu_.program.kv.shape();
    return PagesOfSequence(shape, kPoolBlocks * kBlockTokens) + 2 * shape.state_pages;
  }

  std::unique_ptr<Agent> Start(int64_t host_bytes, int64_t nvme_bytes) {
    AgentOptions options;
    options.engines = {{gpu_.get(), &on_gpu_, PoolPages()}};
    options.scheduling.context_tokens = kContext;
    options.scheduling.max_running = 4;
    options.scheduling.max_step_tokens = 48;
    options.scheduling.restore_policy = &always_load_;
    options.cache.host_bytes = host_bytes;
    options.cache.nvme_bytes = nvme_bytes;
    options.cache.nvme_dirs = {nvme_.path()};
    metrics_.emplace("pool", "model");
    return Must(Agent::Start(options, *metrics_, [](const AgentReport&) {}));
  }

  GenerateRequest Request(int prompt_tokens, uint32_t seed, int max_tokens = 6) const {
    GenerateRequest request;
    request.engine = 0;
    request.tenant = kDefaultTenant;
    request.prompt = RandomTokens(prompt_tokens, seed, config_.program.vocab);
    request.sampling.temperature = 0;
    request.sampling.max_tokens = max_tokens;
    request.sampling.top_logprobs = 5;
    return request;
  }

  // The CPU is fed the GPU's tokens, so that a near tie cannot make the two diverge.
  void ExpectLikeCpu(const Reply& reply, const GenerateRequest& request) const {
    ASSERT_EQ(reply.tokens.size(), request.sampling.max_tokens) << reply.failure;
    const CacheShape shape = on_cpu_.program.kv.shape();
    const auto backend =
        Must(cpu_->NewBackend(on_cpu_, {PagesOfSequence(shape, kContext), kContext, 1, kContext}));
    Slice slice;
    slice.tokens.assign(request.prompt.begin(), request.prompt.end());
    slice.sample.emplace().top_logprobs = 0;
    for (const SampledToken& got : reply.tokens) {
      AssignPages(shape, slice);
      const SampledToken best = Must(RunAndWait(*backend, {{}, {slice}}))[0];
      const std::vector<float> logits = backend->ReadLogits();
      const auto logprob = [&](Token t) { return best.logprob + logits[t] - logits[best.token]; };
      EXPECT_NEAR(logprob(got.token), best.logprob, kTolerance);
      ASSERT_EQ(got.top.size(), 5);
      for (const TokenLogprob& top : got.top) {
        EXPECT_NEAR(top.logprob, logprob(top.token), kTolerance);
      }
      slice.position += static_cast<int>(slice.tokens.size());
      slice.tokens = {got.token};
    }
  }

  const std::filesystem::path folder_ = std::string("tests/engine/models/data/") + GetParam().first;
  const ModelConfig config_ = Must(ReadModelConfig(folder_));
  const std::unique_ptr<Device> cpu_ = NewCpuDevice();
  const std::unique_ptr<Gpu> gpu_ = Open();
  const Model on_cpu_ = Load(KvType::k16Bit, *cpu_);
  const Model on_gpu_ = Load(GetParam().second, *gpu_);
  const TempFolder nvme_;
  AlwaysLoad always_load_;
  std::optional<Metrics> metrics_;
};

TEST_P(CudaEngine, SlicedPromptsAndDecodesTogetherMatchTheCpu) {
  const auto agent = Start(0, 0);
  const GenerateRequest requests[] = {Request(3, 1, 12), Request(61, 2, 8), Request(150, 3)};
  std::vector<PendingReply> replies;
  for (const GenerateRequest& request : requests) replies.emplace_back(*agent, request);
  for (size_t i = 0; i < replies.size(); ++i) ExpectLikeCpu(replies[i].Wait(), requests[i]);
}

TEST_P(CudaEngine, APrefixComesBackFromEachTierAsItWas) {
  const GenerateRequest request = Request(2 * kBlockTokens + 9, 1);
  auto agent = Start(16 << 20, 16 << 20);
  const auto ask = [&](Tier tier) {
    Reply reply = Ask(*agent, request);
    EXPECT_EQ(reply.finished.usage.cached_tokens[tier], 2 * kBlockTokens) << reply.failure;
    return reply;
  };
  ExpectLikeCpu(Ask(*agent, request), request);
  const Reply from_device = ask(Tier::kDevice);
  ExpectLikeCpu(from_device, request);

  // A model with several groups may have room for more than two of these prompts.
  const uint32_t others = on_gpu_.program.kv.shape().is_plain() ? 2 : 6;
  for (uint32_t i = 0; i < others; ++i) Ask(*agent, Request(3 * kBlockTokens + 1, 2 + i, 1));
  EXPECT_TRUE(ask(Tier::kHost).tokens == from_device.tokens);

  agent.reset();
  agent = Start(16 << 20, 16 << 20);
  EXPECT_TRUE(ask(Tier::kNvme).tokens == from_device.tokens);
}

INSTANTIATE_TEST_SUITE_P(, CudaEngine,
                         testing::Values(TinyModelCase("llama2", {}), TinyModelCase("llama3", {}),
                                         TinyModelCase("mistral", {}), TinyModelCase("qwen2", {}),
                                         TinyModelCase("qwen3", {}), TinyModelCase("granite", {}),
                                         TinyModelCase("qwen3", KvType::k8Bit),
                                         TinyModelCase("mistral_window", {}),
                                         TinyModelCase("qwen3_5", {}), TinyModelCase("gemma4", {}),
                                         TinyModelCase("gemma4", KvType::k8Bit)),
                         [](const auto& info) {
                           return std::string(info.param.first) +
                                  (info.param.second == KvType::k8Bit ? "_8bit" : "");
                         });

using ExpertsCudaEngine = CudaEngine;

// The CPU is no oracle here, because rounding can change a token's experts in a random text.
TEST_P(ExpertsCudaEngine, ARequestGetsTheSameTokensAloneAndAmongOthers) {
  const GenerateRequest requests[] = {Request(3, 1, 9), Request(7, 2, 4), Request(5, 3, 6)};
  const auto agent = Start(0, 0);
  std::vector<Reply> alone;
  for (const GenerateRequest& request : requests) alone.push_back(Ask(*agent, request));
  const int64_t graphs = emulation::Count().graph_launches;
  std::vector<PendingReply> together;
  for (const GenerateRequest& request : requests) together.emplace_back(*agent, request);
  for (size_t i = 0; i < together.size(); ++i) {
    const Reply reply = together[i].Wait();
    ASSERT_EQ(reply.tokens.size(), requests[i].sampling.max_tokens) << reply.failure;
    EXPECT_TRUE(reply.tokens == alone[i].tokens) << i;
  }
  EXPECT_GT(emulation::Count().graph_launches, graphs);
}

INSTANTIATE_TEST_SUITE_P(, ExpertsCudaEngine,
                         testing::Values(TinyModelCase("granitemoe", {}),
                                         TinyModelCase("gpt_oss", {}),
                                         TinyModelCase("nemotron_h", {})));

using FailingCudaEngine = CudaEngine;

TEST_P(FailingCudaEngine, FailsItsRequestsAndTakesNoMore) {
  for (const int operations : {0, 30, 100, 300}) {
    emulation::Install({});
    const auto agent = Start(16 << 20, 0);
    emulation::FailAfter(0, operations);
    PendingReply first(*agent, Request(70, operations, 100));
    PendingReply second(*agent, Request(130, operations + 1, 60));
    for (const Reply& reply : {first.Wait(), second.Wait(), Ask(*agent, Request(5, 3))}) {
      EXPECT_TRUE(FailsWith(reply.failure, "cudaErrorIllegalAddress")) << operations;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, FailingCudaEngine, testing::Values(TinyModelCase("llama3", {})));

}  // namespace
}  // namespace rekindle
