#pragma once

#include <map>

#include "absl/time/time.h"
#include "engine/scheduler/engine_job.h"
#include "engine/scheduler/running_set.h"
#include "engine/scheduler/scheduler_options.h"
#include "engine/scheduler/scheduler_plan.h"
#include "engine/scheduler/tenant_shares.h"
#include "engine/scheduler/transfer_manager.h"
#include "engine/scheduler/wait_queue.h"

namespace rekindle {

// Moves stored blocks closer to the device before a request needs them. Not thread-safe.
//
// It owns the prefetches that clients ask for with GenerateRequest::prefetch_only. A prefetch is
// looked up in the store, and never waits in the queue or computes anything. If the engine has
// nothing else to admit or load, the prefetch takes a slot and loads its blocks to the device.
// Otherwise, or as soon as a request has to wait, it ends and leaves the store to bring the
// remaining blocks as far as the host tier.
//
// It also prefetches to the host tier for the first few requests of the wait queue.
class PrefetchManager {
 public:
  // The arguments must outlive this.
  PrefetchManager(const SchedulerOptions& options, const WaitQueue& queue, RunningSet& running,
                  TransferManager& transfers, TenantShares& tenants, SchedulerPlan& plan)
      : options_(options),
        queue_(queue),
        running_(running),
        transfers_(transfers),
        tenants_(tenants),
        plan_(plan) {}

  const std::map<RequestId, EngineJob>& jobs() const { return jobs_; }
  // Returns null if there is no such prefetch.
  EngineJob* Find(RequestId id);

  // Whether Add() may be called. The number of prefetches that await a lookup is bounded.
  bool has_room() const;
  void Add(EngineJob job);
  // Call this once the lookup's answer is in the prefetch's KV. It starts or ends the prefetch.
  void OnLookup(EngineJob& prefetch);
  // Ends the running prefetches that have loaded, or all of them if a request is ready and waiting.
  // Returns true if it ended any.
  bool EndFinished();
  // Ends a prefetch normally. Blocks that it has not loaded are prefetched to the host tier.
  void End(EngineJob& prefetch);
  // Ends a prefetch with `event` as its last, and fetches nothing more for it.
  void Drop(EngineJob& prefetch, GenerateEvent event);

  // Call this when the queue is blocked. Reading a disk needs no device memory, so it can be done
  // while a request waits for blocks or a slot.
  void PrefetchForQueue(absl::Time now);

 private:
  const SchedulerOptions& options_;
  const WaitQueue& queue_;
  RunningSet& running_;
  TransferManager& transfers_;
  TenantShares& tenants_;
  SchedulerPlan& plan_;
  std::map<RequestId, EngineJob> jobs_;
};

}  // namespace rekindle
