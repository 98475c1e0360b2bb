// Drives a Scheduler against a toy model whose every token depends on all the KV before it, so a
// block that is stale, shared wrongly or reused early changes the output. The test decides when
// each step, lookup and transfer ends.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <random>
#include <vector>

#include "engine/scheduler/scheduler.h"

namespace rekindle {

inline constexpr int kToyVocab = 1000;

std::vector<Token> Tokens(int count, uint32_t seed);
GenerateRequest Request(std::vector<Token> prompt, int max_tokens);
// What the toy model answers, worked out without any scheduler.
std::vector<Token> Answer(const std::vector<Token>& prompt, size_t count);
SchedulerOptions ToyOptions(int blocks);

// Allows only the token that the toy model gives next, which the rig checks at every draw. It fails
// once `fail_after` tokens have been generated.
std::shared_ptr<TokenConstraint> ToyConstraint(std::vector<Token> prompt,
                                               size_t fail_after = SIZE_MAX);

struct Stream {
  std::vector<Token> prompt;
  bool accepted = false;
  std::vector<Token> tokens;
  std::optional<Finished> finished;
  Status failure;

  bool ended() const { return finished || !failure.ok(); }
};

class Rig {
 public:
  using BlockKv = std::array<uint32_t, kBlockTokens>;

  explicit Rig(const SchedulerOptions& options);

  RequestId Add(GenerateRequest request);
  void Cancel(RequestId id);

  // Each ends the oldest operation of its kind, and says whether there was one.
  bool EndStep();
  bool EndLookup();
  bool EndLoad(size_t which = 0);
  bool EndStore(size_t which = 0);
  bool EndMask(size_t which = 0);
  // Ends operations until none is left.
  void Drain();
  // Adds a request and drains.
  const Stream& Run(GenerateRequest request);

  void Plan();
  EngineLoad Load() const { return scheduler.Load(now); }

  Scheduler scheduler;
  absl::Time now = absl::UnixEpoch();
  StepTimeModel step_time{0.01, 0.001, 0, 0};
  std::map<RequestId, Stream> streams;
  std::vector<RequestId> finish_order;
  std::map<BlockKey, BlockKv> stored;
  PerTier<Link> links;
  std::vector<Step> steps_planned;
  int64_t tokens_computed = 0;
  int64_t warmed = 0;
  std::deque<BlockTransfer> loads;
  std::deque<BlockTransfer> stores;
  std::deque<MaskRequest> masks;
  std::optional<absl::Time> plan_again;  // What the last plan asked for.

 private:
  void Take(rekindle::Plan plan);
  // Runs the step at once, which is the earliest that a backend could; only its end comes later.
  void Compute(const Step& step);

  std::vector<BlockKv> device_;
  std::vector<Token> last_drawn_;
  std::deque<std::pair<std::vector<SampledToken>, StepWork>> steps_;
  std::deque<Lookup> lookups_;
};

}  // namespace rekindle
