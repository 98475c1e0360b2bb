#include "engine/scheduler/reuse_tracker.h"

#include <algorithm>

namespace rekindle {

void ReuseTracker::OnArrival(const SequenceKv& kv, absl::Time now) {
  if (!is_adaptive()) return;
  guard_.OnLookup(kv.prefix().keys(), absl::ToUnixNanos(now));
  kv.prefix().Renew(kInDemandClass);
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
  if (!is_adaptive()) return use;
  sequence.kv.Classify(model_.Observe(use, now).forecast);
  guard_.OnEnd(use, absl::ToUnixNanos(now));
  return use;
}

}  // namespace rekindle
