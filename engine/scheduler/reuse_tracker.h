#pragma once

#include "core/step_time.h"
#include "engine/kv/block_pool.h"
#include "engine/kv/retention/lru_guard.h"
#include "engine/kv/retention/reuse_model.h"
#include "engine/scheduler/scheduler_options.h"
#include "engine/scheduler/sequence.h"

namespace rekindle {

// Describes each request that ends as a PrefixUse for the store. With adaptive eviction, it also
// learns from those which blocks the device's pool should keep. Not thread-safe.
class ReuseTracker {
 public:
  // `options` must outlive this.
  explicit ReuseTracker(const SchedulerOptions& options)
      : options_(options),
        model_(kDeviceAnchors, options.block_tokens),
        guard_(model_, /*is_last_tier=*/!options.has_store, options.shape, options.block_tokens) {}

  // Returns what the pool needs for adaptive eviction, or null for LRU.
  LruGuard* guard() { return is_adaptive() ? &guard_ : nullptr; }

  // Marks the pages of a new job's prefix that are in the pool as in demand, so that they are not
  // evicted while the job waits.
  void OnArrival(const SequenceKv& kv, absl::Time now);
  // Describes a request that has ended. Call this between the request's MakeLastCheckpoint() and
  // ReleasePages(). It moves the keys out of `sequence`, which must have at least one.
  PrefixUse OnEnd(Sequence& sequence, FinishReason reason, const StepTimeModel& step_time,
                  absl::Time now);

 private:
  bool is_adaptive() const { return options_.reuse.eviction != EvictionMode::kLru; }
  RequestEnding EndingOf(const Sequence& sequence, FinishReason reason) const;

  const SchedulerOptions& options_;
  ReuseModel model_;
  LruGuard guard_;
};

}  // namespace rekindle
