// Checks the device memory that one long session pins, at the sizes of real models.
#include <fmt/core.h>

#include "engine/program/kv_layout.h"
#include "tests/engine/scheduler/grouped.h"

namespace rekindle {
namespace {

constexpr int kSessionTokens = 32768;

struct RealModel {
  const char* name;
  KvLayout layout;
  double session_gib;  // The session's KV with one state or window, to the nearest tenth.
};

constexpr std::array kRealModels = {
    RealModel{"Qwen3-32B", {.full = {64, 64, 8, 128}}, 8.0},
    RealModel{"Qwen3.5-27B", {.full = {16, 24, 4, 256}, .state = {48, 48, 16, 128, 128, 4}}, 2.1},
    RealModel{
        "Qwen3.5-35B-A3B", {.full = {10, 16, 2, 256}, .state = {30, 32, 16, 128, 128, 4}}, 0.7},
    RealModel{"gpt-oss-120b",
              {.full = {18, 64, 8, 64}, .window = {18, 64, 8, 64, KvType::k16Bit, 128}},
              1.1},
    RealModel{"Gemma-4-31B",
              {.full = {10, 32, 4, 512}, .window = {50, 32, 16, 256, KvType::k16Bit, 1024}},
              3.3},
};

// Each store lasts until the end of the step that runs beside it.
void RunWithStoresThatTakeAStep(Rig& rig, GenerateRequest request) {
  const size_t answer = request.sampling.max_tokens;
  const RequestId id = rig.Add(std::move(request));
  while (!rig.streams[id].ended()) {
    while (rig.EndLookup() || rig.EndLoad() || rig.EndStore()) continue;
    ASSERT_TRUE(rig.EndStep());
  }
  rig.Drain();
  ExpectAnswered(rig.streams[id], answer);
}

TEST_P(Pipelined, ALongSessionPinsLittleMoreThanItsKvAndOneStateOrWindow) {
  for (const auto& [name, layout, session_gib] : kRealModels) {
    SchedulerOptions options = Options(1500);
    options.shape = layout.shape();
    options.context_tokens = kSessionTokens;
    int most_pinned = 0;
    std::map<BlockKey, Rig::BlockKv> stored;
    const auto run = [&](std::vector<Token> prompt) {
      Rig rig(options);
      rig.stored = std::move(stored);
      const int answer = kSessionTokens - static_cast<int>(prompt.size());
      RunWithStoresThatTakeAStep(rig, Request(std::move(prompt), answer));
      most_pinned = std::max(most_pinned, rig.most_pinned);
      stored = std::move(rig.stored);
    };
    // A cold prompt of whole blocks, one that forks from it far from its end, and a restored one.
    run(Tokens(kSessionTokens - 2 * kBlock, 1));
    run(Join(Tokens(25'000, 1), Tokens(7'700, 2)));
    run(Join(Tokens(25'000, 1), Tokens(7'740, 3)));
    // This one has checkpoints at three points in a row.
    run(Tokens(kSessionTokens - 2 * kBlock + 3, 4));
    const double gib = static_cast<double>(most_pinned * layout.page_bytes()) / (1 << 30);
    fmt::print("{} pins {} pages, {:.3f} GiB\n", name, most_pinned, gib);
    EXPECT_LE(gib, 1.15 * session_gib) << name;
    EXPECT_GE(gib, session_gib - 0.05) << name;
  }
}

}  // namespace
}  // namespace rekindle
