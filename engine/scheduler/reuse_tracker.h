#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/step_time.h"
#include "engine/kv/block_pool.h"
#include "engine/kv/retention/eviction_queue.h"
#include "engine/kv/retention/reuse_model.h"
#include "engine/kv/retention/token_sketch.h"
#include "engine/scheduler/sequence.h"

namespace rekindle {

struct ReuseOptions {
  EvictionMode eviction = EvictionMode::kLru;   // Of device memory.
  std::vector<Token> tool_call_tokens;          // An answer that has one of them calls a tool.
  std::shared_ptr<const TokenSketch> sketch{};  // If set, visits carry an embedding.
};

// Turns one engine's requests into visits, and learns from them what its device should keep.
class ReuseTracker {
 public:
  explicit ReuseTracker(ReuseOptions options) : options_(std::move(options)) {}

  // For the pool. It must not outlive this.
  std::optional<EvictionQueue> Victims(bool is_last_tier) const;

  // Shields what the pool has of a new request's prefix while that waits.
  void Begin(const Sequence& sequence, BlockPool& pool) const;
  // Call it before the sequence lets go of its pages. Takes its keys.
  PrefixUse End(Sequence& sequence, FinishReason reason, const StepTimeModel& step_time,
                BlockPool& pool, absl::Time now);

 private:
  RequestEnding EndingOf(const Sequence& sequence, FinishReason reason) const;

  const ReuseOptions options_;
  ReuseModel model_{kDeviceAnchors, kBlockTokens};
};

}  // namespace rekindle
