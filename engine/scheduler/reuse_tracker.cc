#include "engine/scheduler/reuse_tracker.h"

#include <algorithm>
#include <utility>

namespace rekindle {

std::optional<EvictionQueue> ReuseTracker::Victims(bool is_last_tier) const {
  if (options_.eviction == EvictionMode::kLru) return std::nullopt;
  return EvictionQueue(model_, is_last_tier);
}

void ReuseTracker::Begin(const Sequence& sequence, BlockPool& pool) const {
  if (options_.eviction == EvictionMode::kLru) return;
  const std::vector<BlockKey>& keys = sequence.keys;
  auto end = std::ranges::find_if(keys, [&](const BlockKey& key) { return !pool.Holds(key); });
  while (end != keys.begin()) pool.Classify(pool.Find(*--end), kInDemandClass);
}

RequestEnding ReuseTracker::EndingOf(const Sequence& sequence, FinishReason reason) const {
  if (reason == FinishReason::kCancelled) return RequestEnding::kCancelled;
  const std::span<const Token> output = sequence.output();
  if (std::ranges::find_first_of(output, options_.tool_call_tokens) != output.end()) {
    return RequestEnding::kToolCall;
  }
  return reason == FinishReason::kStop ? RequestEnding::kStop : RequestEnding::kLength;
}

PrefixUse ReuseTracker::End(Sequence& sequence, FinishReason reason, const StepTimeModel& step_time,
                            BlockPool& pool, absl::Time now) {
  const GenerateRequest& request = sequence.request;
  const int blocks = static_cast<int>(sequence.keys.size());
  PrefixUse visit = {
      .keys = std::move(sequence.keys),
      .prompt_blocks = static_cast<int>(request.prompt.size()) / kBlockTokens,
      .tenant = request.tenant,
      .salt = request.salt,
      .session = request.session,
      .ending = EndingOf(sequence, reason),
      .took = now - sequence.arrival,
      .block_compute_s = std::max(step_time.SliceSeconds(0, blocks * kBlockTokens) / blocks, 1e-9)};
  if (options_.sketch) visit.embedding = options_.sketch->Pool(request.prompt);
  if (options_.eviction == EvictionMode::kLru) return visit;
  const ReuseForecast forecast = model_.Observe(visit, now).forecast;
  for (int i = 0; i < std::ssize(sequence.pages); ++i) {
    if (sequence.pages[i].block) pool.Classify(sequence.pages[i].block, forecast.ClassOf(i));
  }
  return visit;
}

}  // namespace rekindle
