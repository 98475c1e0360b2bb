#pragma once

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/time/time.h"
#include "core/generator.h"
#include "core/report.h"
#include "engine/block_store.h"
#include "engine/kv/block_pool.h"
#include "engine/scheduler/device_time_account.h"
#include "engine/scheduler/policies.h"
#include "engine/scheduler/queue_totals.h"
#include "engine/scheduler/rate_estimator.h"
#include "engine/scheduler/reuse_tracker.h"
#include "engine/scheduler/scheduler_plan.h"
#include "engine/scheduler/sequence.h"
#include "engine/scheduler/step_builder.h"
#include "engine/scheduler/tenant_shares.h"
#include "engine/scheduler/transfer_manager.h"

namespace rekindle {

inline constexpr absl::Duration kCpuTargetItl = absl::Milliseconds(200);
inline constexpr absl::Duration kGpuTargetItl = absl::Milliseconds(50);

struct SchedulerOptions {
  std::string engine_name;
  int vocab = 0;
  int context_tokens = 0;
  int blocks = 0;
  int64_t block_bytes = 0;
  int max_running = 256;
  int max_waiting = 1024;
  int max_step_tokens = 2048;
  absl::Duration target_itl = absl::InfiniteDuration();
  absl::Duration target_ttft = absl::Seconds(2);
  absl::Duration step_timeout = absl::Seconds(10);  // See step_deadline().
  int pipeline_depth = 1;                           // 1 or 2.
  bool has_store = false;
  int64_t host_blocks = 0;  // This engine's share of the host tier.
  ReuseOptions reuse;
  const QueuePolicy* queue_policy = &QueueByCost();
  const RestorePolicy* restore_policy = &RestoreByCost();
  const AdmissionPolicy* admission_policy = &AdmitEagerly();
};

// The sizes of the steps that a driver times at the start, for Calibrate().
inline constexpr std::array kCalibrationTokens = {1, kBlockTokens / 2};

// Decides what one engine computes and moves. Events and the time go in, and plans come out: it
// owns no thread, device or clock. Call NextPlan() after any number of the other calls.
//
// A request is looked up in the store, waits, and runs. It is admitted with blocks for all the
// tokens it has, except that one request at a time may start on some and be given the rest as they
// come free. When growth exhausts the pool, that one or else the latest admitted is preempted, and
// needs more than it gave up to come back. So the oldest always advances and nothing thrashes.
// A tenant that holds more than its share of a full engine is also preempted for another tenant.
class Scheduler {
 public:
  explicit Scheduler(SchedulerOptions options);

  // `id` is new. `keys` are those of the prompt's first blocks, if the caller has them already.
  void Add(RequestId id, GenerateRequest request, std::vector<BlockKey> keys, absl::Time now);
  // Does nothing if the request has ended.
  void Cancel(RequestId id);
  // Fails all requests, now and from now on, and stores the blocks that did not seem worth a write
  // to disk. What is in flight must still be answered.
  void Shut(const Status& reason);
  // Offers the store a block again, if the device still has it.
  void StoreAgain(const BlockKey& key);

  void OnLookup(RequestId id, StoredPrefix stored, absl::Time now);
  // `source` is empty after a miss.
  void OnLoad(TransferId id, std::optional<Tier> source);
  void OnStore(TransferId id) { transfers_.EndStore(id); }
  // An error ends the request. A mask has a bit for each token of the vocabulary.
  void OnMask(RequestId id, StatusOr<std::vector<uint32_t>> mask);
  // For the oldest step in flight.
  void OnStep(StatusOr<std::vector<SampledToken>> drawn, absl::Time now);

  // Rates that the driver measured by itself.
  void Calibrate(const StepWork& work, absl::Duration took) { meter_.Calibrate(work, took); }
  void SetLinks(const Link& host, const PerTier<Link>& below_host) {
    host_link_ = host;
    links_ = below_host;
  }

  // Holds at most one step, so call again if there is one.
  Plan NextPlan(absl::Time now);

  EngineLoad Load(absl::Time now) const;
  // Up to `now`, or to the start of the step that is running.
  const DeviceTotals& Account(absl::Time now);
  // No request, and nothing to be answered.
  bool idle() const;
  // When the oldest step in flight counts as stuck: after the timeout, or many times what it should
  // take if that is longer.
  absl::Time step_deadline() const;
  bool has_waiting() const { return sequences_.size() > running_.size(); }
  bool can_queue_step() const { return std::ssize(steps_) < options_.pipeline_depth; }
  int64_t preemptions() const { return preemptions_; }
  // Summed over requests: from admission until the last load has ended.
  absl::Duration transfer_wait() const { return transfer_wait_; }

  // Checks that blocks are conserved: each is free, cached, or pinned once for every holder.
  Status Audit() const;

 private:
  // The tenant is here too, so that looking for one's turn reads this list alone.
  struct Waiting {
    Sequence* sequence;
    const TenantState* tenant;
  };
  using WaitingAt = std::vector<Waiting>::iterator;

  // A request that lacks room, and the share of the engine that its tenant would have with it.
  struct Claim {
    Sequence* sequence = nullptr;
    double share = 0;
    bool is_first = false;  // Its tenant has no other request running.
  };

  Sequence* Find(RequestId id);
  Status CheckRequest(const GenerateRequest& request) const;
  bool queue_full() const;
  bool HasRoomFor(const GenerateRequest& request) const;
  int max_sequence_tokens() const;
  // The part of Load() that does not depend on other requests' needs.
  EngineLoad Rates(absl::Time now) const;

  void SetTime(absl::Time now);
  void Enqueue(Sequence& sequence, absl::Time now);
  void Estimate(Sequence& sequence, const RequestDemand& demand, const EngineLoad& rates) const;
  void Rank(Sequence& sequence) const;

  // In admission.cc.
  void AdmitWaiting(absl::Time now);
  std::vector<const Sequence*> Prefilling() const;
  std::optional<WaitingAt> NextInLine(WaitingAt first, std::span<const Sequence* const> prefilling);
  bool PrefixIsOnItsWay(const Sequence& sequence,
                        std::span<const Sequence* const> prefilling) const;
  int GrowthReserve() const;
  int BlocksBeyondExpectedGrowth(absl::Time now) const;
  // The blocks at its start that running requests hold already.
  int PinnedPrefixBlocks(const Sequence& sequence) const;
  bool Fits(const Sequence& sequence) const;
  bool MayStartOnPart(const Sequence& sequence, absl::Time now) const;
  void Admit(Sequence& sequence, absl::Time now);
  bool FeedPartial(absl::Time now);
  void WarmWaiting(absl::Time now);
  // Says whether the sequence has any blocks on a disk.
  bool SendFor(const Sequence& sequence, PrefetchSource source);
  void StartPrefetch(Sequence& sequence, absl::Time now);
  void EndPrefetch(Sequence& sequence);

  // Those that are done, or all if a request is left waiting. Says whether there were any.
  bool FinishPrefetches();

  // In preemption.cc.
  // Finds pages for the next tokens. False if the steps in flight must end first.
  bool GrowOrPreempt();
  bool TransferWillFreeBlock();
  Sequence& Victim();
  Sequence& LastOfLargestTenant();
  void Preempt(Sequence& sequence);
  // Admits or preempts one request for a tenant that is kept from its share, and returns true if it
  // did. Clears `may_step` if the steps in flight must end first.
  bool ServeClaim(absl::Time now, bool& may_step);
  // The claim of the partly admitted request, and the smallest claim of a waiting one.
  std::vector<Claim> Claims() const;
  // Returns null if the claim does not justify a preemption.
  Sequence* VictimOf(const Claim& claim);

  // Does nothing unless the sequence needs a mask and has not asked for it.
  void AskForMask(Sequence& sequence);
  // Returns the time until which the next step should wait for masks, if it should.
  std::optional<absl::Time> WaitForMasks(absl::Time now) const;
  void PlanStep(absl::Time now);

  void PublishPages(Sequence& sequence, const QueuedStep::Part& part);
  void Append(Sequence& sequence, SampledToken token);
  void Finish(Sequence& sequence, FinishReason reason);
  void Remove(Sequence& sequence, FinishReason reason);
  void ReleasePages(Sequence& sequence);

  const SchedulerOptions options_;
  ReuseTracker reuse_tracker_;
  BlockPool pool_;
  Plan plan_;
  TransferManager transfers_{pool_, plan_};
  RateEstimator meter_;
  TenantShares tenants_{options_.max_running, options_.blocks};
  QueueTotals queued_{options_.max_waiting};
  DeviceTimeAccount account_;
  Link host_link_;
  PerTier<Link> links_;
  Status shut_;

  absl::node_hash_map<RequestId, Sequence>
      sequences_;                     // Those in neither list below are being looked up.
  std::vector<Waiting> waiting_;      // By Sequence::order().
  std::vector<Sequence*> running_;    // By priority, then by admission.
  Sequence* partial_ = nullptr;       // The one of those that lacks blocks.
  std::vector<RequestId> returning_;  // Preempted streams that are being looked up.
  bool queue_is_stuck_ = false;       // The last plan left some waiting.
  int64_t preemptions_ = 0;
  int64_t accepted_ = 0;
  int lookups_in_flight_ = 0;
  int new_prefetches_ = 0;              // Not running.
  absl::Time now_ = absl::UnixEpoch();  // The latest that any call has given.
  absl::Duration transfer_wait_;
  int waited_for_loads_ = 0;  // Since `now_`.
  std::deque<QueuedStep> steps_;
  int64_t planned_steps_ = 0;
  absl::Time last_step_end_ = absl::InfinitePast();
};

}  // namespace rekindle
