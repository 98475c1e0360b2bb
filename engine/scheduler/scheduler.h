#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/time/time.h"
#include "core/generator.h"
#include "core/report.h"
#include "engine/block_store.h"
#include "engine/kv/block_pool.h"
#include "engine/kv/rewrite_tracker.h"
#include "engine/scheduler/device_time_account.h"
#include "engine/scheduler/prefetch_manager.h"
#include "engine/scheduler/queued_step.h"
#include "engine/scheduler/rate_estimator.h"
#include "engine/scheduler/reuse_tracker.h"
#include "engine/scheduler/running_set.h"
#include "engine/scheduler/scheduler_options.h"
#include "engine/scheduler/scheduler_plan.h"
#include "engine/scheduler/sequence.h"
#include "engine/scheduler/tenant_shares.h"
#include "engine/scheduler/transfer_manager.h"
#include "engine/scheduler/wait_queue.h"

namespace rekindle {

// Decides what one engine computes, and which KV blocks move between its device and the store (the
// cache tiers below the device). It owns no thread, device or clock, and is not thread-safe. A
// driver reports events and the time, calls NextPlan(), carries the plan out, and reports back.
//
// A request's answer is the output that it generates, and its pages are the entries of its block
// table. A request is held as a Sequence, and goes through these stages:
//
//  1. Lookup. The store says which blocks of the prompt it holds.
//  2. Waiting, in the WaitQueue. The cheapest request goes first, and waiting makes one cheaper.
//     Among tenants, the one with the smallest share of the engine goes first. A request whose
//     prefix a running job is computing lets others pass, and later shares those blocks.
//  3. Admission to the RunningSet. The request takes one of `max_running` slots, and blocks for all
//     the tokens that it has. The first request that does not fit holds back the rest, so large
//     ones do not starve. It may start on the blocks that are spare and get the rest as they come
//     free. Only one request at a time does so; it is called the partial request.
//  4. Running. Each block of the prompt is found on the device, loaded or computed (SequenceKv).
//     A model with a window or a state instead loads all up to its resume point and computes the
//     rest. If one of those loads misses, the request returns to stage 1 for an earlier point.
//     Loads run beside steps. A step is one forward pass, with a token for each answer and then
//     slices of prompts (StepBuilder). A block is stored as soon as it is full.
//  5. The end, at a stop token, at the length limit or on cancellation. Its full blocks stay in the
//     pool until they are evicted.
//
// A running request is preempted when answers outgrow the pool, or when its tenant keeps another
// from a fair share (preemption.h). It gives up its blocks, keeps its tokens and returns to stage
// 1. It cannot come back as the partial request, so it does not thrash. Within a tenant, the
// partial request is preempted first. After that, of those with equal priority, the last to be
// admitted goes first, so the earliest always advances.
//
// A prefetch loads a cached prefix and generates nothing. It is a job, like a request, in that it
// takes a slot and blocks; but it never queues, and it gives way to requests (PrefetchManager).
class Scheduler {
 public:
  explicit Scheduler(SchedulerOptions options);

  // Accepts or refuses a request or a prefetch; the next plan's events say which. `id` must be new.
  // `keys` name the prompt's first blocks if the caller has hashed them, and may be empty.
  void Add(RequestId id, GenerateRequest request, std::vector<BlockKey> keys, absl::Time now);
  // Does nothing if the request has ended.
  void Cancel(RequestId id);
  // Fails all requests, now and from now on. The driver must still report on what is in flight.
  void ShutDown(const Status& reason);
  // Offers the store a block again, if the device still has it.
  void StoreAgain(const BlockKey& key);

  // With the next five calls, the driver reports the results of what earlier plans asked for.
  void OnLookup(RequestId id, StoredPrefix stored, absl::Time now);
  // `source` is the tier that had the block, or is empty after a miss.
  void OnLoad(TransferId id, std::optional<Tier> source);
  void OnStore(TransferId id) { transfers_.EndStore(id); }
  // A mask has a bit for each token that the request's constraint (a grammar) allows next. An error
  // ends the request.
  void OnMask(RequestId id, StatusOr<std::vector<uint32_t>> mask);
  // Gives the tokens that the oldest step in flight has sampled. An error shuts the scheduler.
  void OnStep(StatusOr<std::vector<SampledToken>> sampled, absl::Time now);

  // Reports a step that the driver timed by itself, before any request.
  void Calibrate(const StepWork& work, absl::Duration took) { estimator_.Calibrate(work, took); }
  // Reports the rate and backlog of the link to the device, and of those into the host tier.
  void SetLinks(const Link& host, const PerTier<Link>& below_host) {
    transfers_.SetLinks(host, below_host);
  }

  // Call this after any number of the calls above. A plan has at most one step, so call it again if
  // there is one and can_queue_step() still holds.
  SchedulerPlan NextPlan(absl::Time now);

  // Describes how busy the engine is, for the controller's routing.
  EngineLoad DescribeLoad(absl::Time now) const;
  // Returns each tenant's device time up to `now`, or up to the start of the step that is running.
  const DeviceTotals& Account(absl::Time now);
  // Whether there is no job, and no step, lookup, load or store is in flight.
  bool idle() const;
  // Returns the time at which the oldest step in flight counts as stuck. That is after
  // `step_timeout`, or after many times the step's predicted time if that is longer.
  absl::Time step_deadline() const;
  // Whether some job has been accepted and is not running.
  bool has_waiting() const {
    return sequences_.size() + prefetches_.jobs().size() > running_.jobs().size();
  }
  bool can_queue_step() const { return std::ssize(steps_) < options_.pipeline_depth; }
  int64_t preemptions() const { return preemptions_; }
  const CheckpointTotals& checkpoint_totals() const { return checkpoint_totals_; }
  // The time from a job's admission until its last load has ended, summed over all jobs.
  absl::Duration transfer_wait() const { return transfer_wait_; }

  // Checks that no block has leaked: each is free, cached, or pinned once for each of its holders.
  Status Audit() const;

 private:
  // These return null if the job has ended. Find() also returns null if the job is a prefetch.
  Sequence* Find(RequestId id);
  EngineJob* FindJob(RequestId id);
  void SetTime(absl::Time now);

  // Arrival.
  Status CheckRequest(const GenerateRequest& request) const;
  void MakeReady(Sequence& sequence, absl::Time now);
  RequestDemand UpdateCost(Sequence& sequence, const EngineLoad& rates);

  // The parts of NextPlan(), in order.
  bool PrepareRunning();
  bool GrowAnswers();
  void AdmitWaiting(absl::Time now);
  bool AdmitInOrder(absl::Time now);
  void Admit(Sequence& sequence, bool fits, absl::Time now);
  bool ServeClaim(absl::Time now, bool& may_step);
  std::optional<absl::Time> WaitForMasks(absl::Time now) const;
  void PlanStep(absl::Time now);

  bool TransferWillFreeBlock();
  void Preempt(EngineJob& job, bool keep_its_room);
  void Requeue(Sequence& sequence, bool keep_its_room);
  void AskForMask(Sequence& sequence);

  // Tokens, and a request's end.
  void Append(Sequence& sequence, SampledToken token);
  void Finish(Sequence& sequence, FinishReason reason);
  void Fail(Sequence& sequence, const Status& error);
  void Remove(Sequence& sequence, FinishReason reason);

  const SchedulerOptions options_;
  SchedulerPlan plan_;  // All calls add their orders and events here, until NextPlan() takes it.
  ReuseTracker reuse_{options_};
  BlockPool pool_{options_.blocks, reuse_.guard()};
  CheckpointTotals checkpoint_totals_;
  RewriteTracker rewrites_;
  RateEstimator estimator_{AttentionWindow::Of(options_.shape)};
  DeviceTimeAccount account_;
  TenantShares tenants_{options_.max_running, options_.blocks};
  TransferManager transfers_{options_, pool_, plan_};

  // Every request is here, and is in either `queue_` or `running_`.
  absl::node_hash_map<RequestId, Sequence> sequences_;
  WaitQueue queue_{options_.max_waiting};
  RunningSet running_{options_, pool_, transfers_, estimator_};
  PrefetchManager prefetches_{options_, queue_, running_, transfers_, tenants_, plan_};

  std::deque<QueuedStep> steps_;  // The steps in flight, oldest first.
  int64_t planned_steps_ = 0;
  absl::Time last_step_end_ = absl::InfinitePast();
  absl::Time now_ = absl::UnixEpoch();  // The latest time that SetTime() has been given.
  Status shut_down_;                    // The reason that ShutDown() was given, or else OK.

  int64_t accepted_ = 0;
  int64_t preemptions_ = 0;
  absl::Duration transfer_wait_;
  int loading_jobs_ = 0;  // The jobs that had loads left after the last plan.
};

}  // namespace rekindle
