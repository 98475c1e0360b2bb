// Drives a Scheduler against a ToyDevice and a store in memory. The test decides when each step,
// lookup and transfer ends.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <vector>

#include "engine/scheduler/scheduler.h"
#include "tests/engine/scheduler/toy/toy_device.h"

namespace rekindle {

inline constexpr int kBlock = kBlockTokens;

std::vector<Token> Tokens(int count, uint32_t seed);
GenerateRequest Request(std::vector<Token> prompt, int max_tokens);
// Returns a request of that tenant for two tokens.
GenerateRequest TenantRequest(const char* tenant, int prompt_tokens, uint32_t seed,
                              int priority = 0);
SchedulerOptions ToyOptions(int blocks);

// Returns a constraint that allows only the toy model's next token. The rig checks the mask
// whenever a token is sampled. The constraint fails once `fail_after` tokens have been generated.
std::shared_ptr<TokenConstraint> ToyConstraint(std::vector<Token> prompt,
                                               size_t fail_after = SIZE_MAX);

// All that the scheduler has said about one request.
struct Stream {
  std::vector<Token> prompt;
  bool is_prefetch = false;
  bool accepted = false;
  std::vector<Token> tokens;
  std::optional<Finished> finished;
  Status failure;

  bool ended() const { return finished || !failure.ok(); }
};

class Rig {
 public:
  using BlockKv = ToyDevice::Page;

  explicit Rig(const SchedulerOptions& options);

  RequestId Add(GenerateRequest request);
  void Cancel(RequestId id);

  // Each ends the oldest operation of its kind, or the one at index `which`, and then plans. It
  // returns false if there was none.
  bool EndStep();
  bool EndLookup();
  bool EndLoad(size_t which = 0);
  bool EndStore(size_t which = 0);
  bool EndMask(size_t which = 0);
  // Ends operations until none is left.
  void Drain();
  // Adds a request and calls Drain().
  const Stream& Run(GenerateRequest request);

  // Carries out plans until one has no step.
  void Plan();
  EngineLoad DescribeLoad() const { return scheduler.DescribeLoad(now); }

  Scheduler scheduler;
  absl::Time now = absl::UnixEpoch();
  StepTimeModel step_time{0.01, 0.001, 0, 0};
  std::map<RequestId, Stream> streams;
  std::vector<RequestId> finish_order;
  std::map<BlockKey, BlockKv> stored;
  // If set, a lookup reports only one checkpoint, as the shared volume and peers do.
  bool finds_only_latest_checkpoint = false;
  std::vector<PrefixUse> touches;
  int most_pinned = 0;  // The most pages that were pinned after any plan.
  PerTier<Link> links;
  std::vector<Step> steps_planned;
  int64_t tokens_computed = 0;
  int64_t prefetched_blocks = 0;
  std::deque<BlockTransfer> loads;
  std::deque<BlockTransfer> stores;
  std::deque<MaskRequest> masks;
  std::optional<absl::Time> plan_again;  // What the last plan asked for.

 private:
  void Take(SchedulerPlan plan);
  // Computes the step at once, which is the earliest that a backend could. Its end is reported
  // later.
  void Compute(const Step& step);

  StoredPrefix LookUp(const std::vector<BlockKey>& keys) const;

  const CacheShape shape_;
  const int block_tokens_;
  ToyDevice device_;
  std::deque<std::pair<std::vector<SampledToken>, StepWork>> steps_;
  std::deque<StoreLookup> lookups_;
};

// Checks that the stream has ended with the toy model's first `tokens` tokens, and that its usage
// counts each token once.
void ExpectAnswered(const Stream& stream, size_t tokens);
int CachedTokens(const Stream& stream);
// Returns what answering `prompts` leaves in a store.
std::map<BlockKey, Rig::BlockKv> StoreOf(const std::vector<std::vector<Token>>& prompts);

// Runs a test with one step in flight, and again with two.
class Pipelined : public testing::TestWithParam<int> {
 protected:
  static SchedulerOptions Options(int blocks) {
    SchedulerOptions options = ToyOptions(blocks);
    options.pipeline_depth = GetParam();
    return options;
  }
};

}  // namespace rekindle
