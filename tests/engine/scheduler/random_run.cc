#include "tests/engine/scheduler/random_run.h"

#include <random>

#include "core/pool_sizing.h"
#include "tests/engine/scheduler/rig.h"

namespace rekindle {

void RunAtRandom(SchedulerOptions options, uint32_t seed, RandomRunTotals& totals, int scale) {
  std::mt19937 random(seed);
  const auto below = [&](size_t bound) { return static_cast<int>(random() % bound); };
  const int block = options.block_tokens;
  const int unit = scale * block;
  const bool is_plain = options.shape.is_plain();
  // The smallest pool barely holds the longest prompt.
  const int least = static_cast<int>(LeastPoolPages(options.shape, 6 * unit, block));
  options.blocks = least + (is_plain ? below(10) : below(3) * below(size_t{2} * least));
  options.max_step_tokens = scale * (1 + below(300));
  options.max_running = 1 + below(8);
  options.has_store = below(4) > 0;
  if (!is_plain && below(2) == 0) options.reuse.eviction = EvictionMode::kAdaptive;
  Rig rig(options);
  rig.finds_only_latest_checkpoint = seed % 3 == 0;
  for (int turn = 0; turn < 1500; ++turn) {
    const int action = below(100);
    if (action < 2) {
      const int tokens = below(2) == 0 ? unit * (1 + below(4)) : 1 + below(size_t{4} * unit);
      GenerateRequest request = Request(Tokens(tokens, below(4)), 1 + below(300));
      if (!is_plain && !rig.streams.empty() && below(2) == 0) {
        // This is the next turn of an earlier request, or a fork of it.
        const Stream& earlier = rig.streams.at(1 + below(rig.streams.size()));
        std::vector<Token> text = earlier.prompt;
        text.insert(text.end(), earlier.tokens.begin(), earlier.tokens.end());
        if (below(3) == 0) text.resize(below(text.size()));
        request.prompt.insert(request.prompt.begin(), text.begin(), text.end());
        request.prompt.resize(std::min<size_t>(request.prompt.size(), 6 * unit - 1 - below(block)));
      }
      request.priority = below(2);
      request.tenant = seed % 2 == 0 ? "" : std::to_string(below(3));
      if (below(8) == 0) request.constraint = ToyConstraint(request.prompt);
      request.prefetch_only = request.constraint == nullptr && below(8) == 0;
      rig.Add(request);
    } else if (action < 3) {
      rig.Cancel(1 + below(rig.streams.size() + 1));
    } else if (action < 4 && !rig.stored.empty()) {
      rig.stored.erase(std::next(rig.stored.begin(), below(rig.stored.size())));
    } else if (action < 5 && !is_plain && !rig.loads.empty()) {
      rig.stored.erase(rig.loads[below(rig.loads.size())].key);
    } else if (action < 10) {
      rig.EndLookup();
    } else if (action < 16) {
      rig.EndLoad(random());
    } else if (action < 22) {
      rig.EndStore(random());
    } else if (action < 40) {
      rig.EndMask(random());
    } else {
      rig.EndStep();
    }
  }
  rig.Drain();
  for (const auto& [id, stream] : rig.streams) {
    ASSERT_TRUE(stream.finished);
    ASSERT_EQ(stream.tokens, Answer(stream.prompt, stream.tokens.size()));
    if (stream.is_prefetch) {
      EXPECT_TRUE(stream.tokens.empty());
    } else if (stream.finished->reason != FinishReason::kCancelled) {
      ExpectAnswered(stream, stream.tokens.size());
      totals.cached_tokens += CachedTokens(stream);
    }
  }
  totals.preemptions += rig.DescribeLoad().preemptions;
  totals.failed_resumes += rig.scheduler.checkpoint_totals().failed;
}

}  // namespace rekindle
