// Runs a real Engine on the CPU with a random model of each family that keeps a window or a state.
// Whatever is cached, its tokens and their log-probabilities must equal a cold engine's bit for
// bit.
#include <gtest/gtest.h>

#include <future>

#include "core/pool_sizing.h"
#include "engine/cpu/cpu_device.h"
#include "engine/loop/engine.h"
#include "engine/models/example_hybrid.h"
#include "engine/weights/load_model.h"
#include "tests/engine/loop/memory_store.h"
#include "tests/support/status_matchers.h"
#include "tests/support/streams.h"

namespace rekindle {
namespace {

constexpr int kBlock = kBlockTokens;
constexpr int kContext = 12 * kBlock;

class HybridEngine : public testing::TestWithParam<HybridShape> {
 protected:
  StatusOr<std::unique_ptr<Engine>> TryStart(BlockStore* store, int pages, int step_tokens) {
    SchedulerOptions options;
    options.engine_name = "engine";
    options.vocab = model_.program.vocab;
    options.context_tokens = kContext;
    options.blocks = pages;
    options.max_running = 4;
    options.max_step_tokens = step_tokens;
    options.step_timeout = absl::InfiniteDuration();
    ASSIGN_OR_RETURN(auto backend, device_->NewBackend(model_, {.blocks = pages,
                                                                .step_tokens = step_tokens,
                                                                .step_slices = options.max_running,
                                                                .context_tokens = kContext}));
    return Engine::Start(options, layout(), std::move(backend), store,
                         [this](const EngineStatus& status) {
                           failed_tokens_ = status.checkpoints.failed_tokens;
                           preemptions_ = status.load.preemptions;
                         });
  }
  int LeastPages(int tokens) const { return static_cast<int>(LeastPoolPages(shape_, tokens)); }
  std::unique_ptr<Engine> Start() { return *TryStart(&store_, 4 * LeastPages(kContext), 100); }
  const KvLayout& layout() const { return model_.program.kv; }

  std::vector<Token> Text(int tokens, uint32_t seed) const {
    return RandomTokens(tokens, seed, model_.program.vocab);
  }
  static GenerateRequest RequestFor(std::vector<Token> prompt, int max_tokens) {
    GenerateRequest request;
    request.prompt = std::move(prompt);
    request.sampling.max_tokens = max_tokens;
    request.sampling.top_logprobs = 2;
    return request;
  }
  static std::vector<Token> Followed(std::vector<Token> text,
                                     std::span<const SampledToken> answer) {
    for (const SampledToken& token : answer) text.push_back(token.token);
    return text;
  }
  // The cold engine has no store, and slices prompts differently.
  Reply Cold(const GenerateRequest& request) {
    return Ask(**TryStart(nullptr, LeastPages(kContext), kContext), request);
  }
  // Checks the engine's answer against a cold one's, and returns the tokens that were hits.
  int Hit(Engine& engine, const std::vector<Token>& prompt) {
    const Reply cold = Cold(RequestFor(prompt, 4));
    const Reply reply = Ask(engine, RequestFor(prompt, 4));
    EXPECT_EQ(reply.tokens.size(), 4) << reply.failure;
    EXPECT_TRUE(reply.tokens == cold.tokens);
    return reply.finished.usage.total_cached_tokens();
  }
  BlockKey KeyOf(const std::vector<Token>& text, GroupBlock of) const {
    std::vector<BlockKey> keys;
    ExtendBlockKeys("", "", text, keys);
    return PageKey(shape_, of, keys.at(of.block), shape_.pages(of.group) - 1);
  }

  const std::unique_ptr<Device> device_ = NewCpuDevice();
  const Model model_ = *RandomModel(HybridProgram(GetParam()), 1, *device_);
  const CacheShape shape_ = layout().shape();
  MemoryStore store_{shape_, layout().page_bytes()};
  std::atomic<int64_t> failed_tokens_ = 0;
  std::atomic<int64_t> preemptions_ = 0;
};

TEST_P(HybridEngine, TheNextTurnHitsThePromptAndTheAnswerOnTheDeviceAndAfterARestart) {
  const std::vector<Token> prompt = Text(3 * kBlock + 20, 1);
  auto engine = Start();
  const std::vector<Token> next =
      Followed(prompt, Ask(*engine, RequestFor(prompt, 2 * kBlock)).tokens);
  EXPECT_EQ(Hit(*engine, next), 5 * kBlock);
  engine.reset();
  engine = Start();
  EXPECT_EQ(Hit(*engine, prompt), 3 * kBlock) << "the answer is regenerated";
  EXPECT_EQ(Hit(*engine, next), 5 * kBlock) << "it is partly on the device";
  EXPECT_EQ(Hit(*engine, next), 5 * kBlock) << "it has been restored";
}

TEST_P(HybridEngine, PromptsThatEndAroundAWindowOrABlockResumeBeforeTheirLastToken) {
  const auto engine = Start();
  const int window = GetParam().window_tokens;
  for (const int tokens : {window - 1, window, window + 1, 2 * kBlock, 2 * kBlock + 1}) {
    EXPECT_EQ(Hit(*engine, Text(tokens, tokens)), 0);
    EXPECT_EQ(Hit(*engine, Text(tokens, tokens)), (tokens - 1) / kBlock * kBlock);
  }
}

TEST_P(HybridEngine, AMissingOrDamagedPageGivesAShorterHit) {
  const std::vector<Token> prompt = Text(6 * kBlock + 15, 1);
  for (const int blocks : {2, 6}) Ask(*Start(), RequestFor(Text(blocks * kBlock + 15, 1), 1));
  const MemoryStore::Pages whole = store_.pages();
  for (const GroupBlock lost : {CheckpointAt(shape_, 6).back(), GroupBlock{CacheGroup::kFull, 4}}) {
    for (const bool is_damaged : {false, true}) {
      store_.pages() = whole;
      store_.Damage(KeyOf(prompt, lost));
      if (!is_damaged) store_.pages().erase(KeyOf(prompt, lost));
      EXPECT_EQ(Hit(*Start(), prompt), 2 * kBlock);
      EXPECT_EQ(failed_tokens_, is_damaged ? 4 * kBlock : 0);
    }
  }
}

TEST_P(HybridEngine, AnEditedConversationHitsUpToTheChange) {
  for (const int blocks : {2, 6}) Ask(*Start(), RequestFor(Text(blocks * kBlock + 15, 1), 1));
  std::vector<Token> edited = Text(6 * kBlock + 15, 1);
  edited[3 * kBlock + 9] ^= 1;
  EXPECT_EQ(Hit(*Start(), edited), 2 * kBlock);
  edited[3 * kBlock + 20] ^= 1;
  EXPECT_EQ(Hit(*Start(), edited), 3 * kBlock);
}

TEST_P(HybridEngine, AStreamThatIsCancelledGoesOnInAnotherEngine) {
  GenerateRequest request = RequestFor(Text(kBlock - 5, 1), 2 * kBlock);
  const Reply whole = Cold(request);
  for (const size_t tokens : {3, 6, 7, 40}) {
    store_.pages().clear();
    request.generated.clear();
    {
      const auto engine = Start();
      std::promise<void> started;
      std::promise<void> ended;
      const std::future<void> start = started.get_future();
      const std::future<void> end = ended.get_future();
      std::unique_ptr<Generation> stream;
      stream = engine->Generate(request, [&, seen = size_t{0}](const GenerateEvent& event) mutable {
        if (std::holds_alternative<Accepted>(event)) return start.wait();
        if (!std::holds_alternative<SampledToken>(event)) return ended.set_value();
        if (++seen == tokens) stream.reset();
      });
      started.set_value();
      end.wait();
    }
    request.generated = Followed({}, std::span(whole.tokens).first(tokens));
    const Reply rest = Ask(*Start(), request);
    EXPECT_TRUE(std::ranges::equal(rest.tokens, std::span(whole.tokens).subspan(tokens)));
    // The sixth token is the first whose step completes the block.
    if (tokens >= 6) {
      EXPECT_EQ(rest.finished.usage.computed_tokens, 0);
    }
  }
}

TEST_P(HybridEngine, RequestsThatPreemptEachOtherAndReuseTheirPagesAreRight) {
  // Both requests fit at first, and one alone fits at its end.
  const int answer = kContext - 10;
  const int pages =
      std::max(LeastPages(kContext), 2 * (LeastPages(kBlock) + 1 + shape_.window_pages));
  const std::array requests = {RequestFor(Text(10, 1), answer), RequestFor(Text(10, 2), answer)};
  const std::array cold = {Cold(requests[0]), Cold(requests[1])};
  const auto engine = *TryStart(&store_, pages, 100);
  // The engine's thread is held until both requests have been posted to it.
  std::promise<void> posted;
  engine->ReadAccount([all = posted.get_future().share()](const DeviceTotals&) { all.wait(); });
  PendingReply first(*engine, requests[0]);
  PendingReply second(*engine, requests[1]);
  posted.set_value();
  EXPECT_TRUE(first.Wait().tokens == cold[0].tokens);
  EXPECT_TRUE(second.Wait().tokens == cold[1].tokens);
  EXPECT_GT(preemptions_, 0);
}

TEST_P(HybridEngine, AStoredPageHoldsNothingOfItsPagesEarlierUse) {
  const GenerateRequest request = RequestFor(Text(3 * kBlock + 15, 1), 1);
  Ask(*Start(), request);
  const MemoryStore::Pages fresh = std::exchange(store_.pages(), {});
  {
    const auto engine = *TryStart(&store_, 2 * LeastPages(4 * kBlock), 100);
    for (const uint32_t seed : {2, 3, 4, 5})
      Ask(*engine, RequestFor(Text(4 * kBlock - 9, seed), 1));
    Ask(*engine, request);
  }
  ASSERT_FALSE(fresh.empty());
  for (const auto& [key, bytes] : fresh) EXPECT_TRUE(store_.pages().at(key) == bytes);
}

TEST_P(HybridEngine, APoolThatCannotHoldOneBlockIsRefused) {
  EXPECT_TRUE(
      FailsWith(TryStart(nullptr, LeastPages(kBlock) - 1, 100).status(), "raise --device-cache"));
}

std::vector<HybridShape> SmallShapes() {
  std::vector<HybridShape> shapes;
  for (const HybridFamily family : kHybridFamilies) {
    // Three layers and these heads leave the end of a group's last page unused.
    HybridShape& shape = shapes.emplace_back(HybridShape{.family = family, .layers = 3});
    shape.window_head_size = 16;
    shape.window_kv_heads = 1;
    shape.state = {.heads = 4, .key_heads = 2, .key_size = 16, .value_size = 32, .conv_taps = 4};
    shape.kv_type = shapes.size() % 2 == 0 ? KvType::k8Bit : KvType::k16Bit;
  }
  return shapes;
}

INSTANTIATE_TEST_SUITE_P(Families, HybridEngine, testing::ValuesIn(SmallShapes()),
                         [](const auto& test) {
                           return std::string(HybridFamilyName(test.param.family));
                         });

}  // namespace
}  // namespace rekindle
