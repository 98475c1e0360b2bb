#include "engine/scheduler/reuse_tracker.h"

#include <algorithm>

namespace rekindle {

std::optional<EvictionQueue> ReuseTracker::MakeEvictionQueue() const {
  if (!is_adaptive()) return std::nullopt;
  return EvictionQueue(model_, /*is_last_tier=*/!options_.has_store);
}

void ReuseTracker::OnArrival(const SequenceKv& kv) const {
  if (is_adaptive()) kv.prefix().Renew(kInDemandClass);
}

RequestEnding ReuseTracker::EndingOf(const Sequence& sequence, FinishReason reason) const {
  if (reason == FinishReason::kCancelled) return RequestEnding::kCancelled;
  const std::span<const Token> output = sequence.output();
  if (std::ranges::find_first_of(output, options_.reuse.tool_call_tokens) != output.end()) {
    return RequestEnding::kToolCall;
  }
  return reason == FinishReason::kStop ? RequestEnding::kStop : RequestEnding::kLength;
}

PrefixUse ReuseTracker::OnEnd(Sequence& sequence, FinishReason reason,
                              const StepTimeModel& step_time, absl::Time now) {
  const GenerateRequest& request = sequence.request;
  const int blocks = static_cast<int>(sequence.kv.prefix().keys().size());
  const double compute_s = step_time.SliceSeconds(0, int64_t{blocks} * options_.block_tokens);
  PrefixUse use = {.keys = sequence.kv.prefix().TakeKeys(),
                   .prompt_blocks = static_cast<int>(request.prompt.size()) / options_.block_tokens,
                   .tenant = request.tenant,
                   .salt = request.salt,
                   .session = request.session,
                   .ending = EndingOf(sequence, reason),
                   .took = now - sequence.arrival,
                   .block_compute_s = std::max(compute_s / blocks, 1e-9),
                   .checkpoints = sequence.kv.checkpoints()};
  if (options_.reuse.sketch) use.embedding = options_.reuse.sketch->MeanEmbedding(request.prompt);
  if (is_adaptive()) sequence.kv.Classify(model_.Observe(use, now).forecast);
  return use;
}

}  // namespace rekindle
