#pragma once

#include <deque>
#include <optional>
#include <variant>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "engine/kv/block_pool.h"
#include "engine/scheduler/engine_job.h"
#include "engine/scheduler/scheduler_options.h"
#include "engine/scheduler/scheduler_plan.h"

namespace rekindle {

// Tracks the scheduler's traffic with the BlockStore: lookups, loads, stores and prefetches. Its
// methods add their orders to the plan. A load or store pins its block until it has ended, whatever
// becomes of the job, so the block cannot be reused while it is being copied. Not thread-safe.
class TransferManager {
 public:
  // The arguments must outlive this.
  TransferManager(const SchedulerOptions& options, BlockPool& pool, SchedulerPlan& plan)
      : options_(options), pool_(pool), plan_(plan) {}

  void SetLinks(const Link& host, const PerTier<Link>& below_host) {
    host_link_ = host;
    links_ = below_host;
  }
  // These return the links as SetLinks() last gave them, with the backlog raised by the loads that
  // the scheduler has decided on and that those figures do not include yet.
  const PerTier<Link>& links() const { return links_; }
  Link host_link() const;

  // Asks which blocks of the job's prefix are stored. Returns false, and asks nothing, if there is
  // no store or the job has no block to ask about.
  bool LookUp(const EngineJob& job);
  // Does the same once the stores begun so far have ended, so that the answer includes them.
  bool LookUpAfterStores(const EngineJob& job);
  void EndLookup() { --lookups_in_flight_; }
  // Reports a request's end to the store, also once the stores begun so far have ended.
  void TouchAfterStores(PrefixUse use);

  // Queues the loads of a job that has just opened its pages, behind those of earlier jobs. Its
  // next load from a tier begins only while fewer than `window` loads from there are in flight.
  void QueueLoads(EngineJob& job, int window);
  // Drops the job's loads that have not begun. Call it before the job releases its pages.
  void CancelLoads(const EngineJob& job);
  // Begins each queued load that has a block and fits its job's window.
  void SendLoads();
  RequestId LoadOwner(TransferId id) const { return loads_.at(id).job; }
  // `source` is empty after a miss. `owner` is null if the job has ended. If the miss means that
  // the job must start again, its loads that have not begun are dropped.
  void EndLoad(TransferId id, std::optional<Tier> source, EngineJob* owner);
  bool is_loading() const { return unsent_loads_ > 0 || !loads_.empty(); }
  // The number of running jobs that have loads left.
  int loading_jobs() const { return loading_jobs_; }

  // Asks the store to read the pages of `prefix` that are on NVMe or the shared volume into the
  // host tier. Returns false if there are none.
  bool PrefetchToHost(const CachedPrefix& prefix, PrefetchSource source);

  // Does nothing if there is no store.
  void Store(const BlockKey& key, BlockPin block, bool to_disk);
  void EndStore(TransferId id);

  bool idle() const { return loads_.empty() && stores_.empty() && lookups_in_flight_ == 0; }
  void ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const;
  // Whether a transfer holds a block that no running job needs, which will come free by itself.
  bool WillFreeBlock(absl::FunctionRef<bool(RequestId)> is_running) const;

 private:
  struct QueuedJob {
    EngineJob* job = nullptr;
    int window = 0;
  };
  struct ActiveLoad {
    RequestId job = 0;
    SequenceKv::PageLoad page;
  };
  // A call that is held back until no store with an id up to `after` is in flight.
  struct Deferred {
    TransferId after = 0;
    std::variant<StoreLookup, PrefixUse> call;
  };

  std::optional<StoreLookup> BeginLookup(const EngineJob& job);
  // Returns true if the job has no more loads to begin.
  bool SendLoadsOf(const QueuedJob& queued);
  // Takes the job out of the queue, and stops counting its loads that have not begun.
  void Dequeue(const EngineJob& job);
  void CountUnsent(Tier tier, int change);
  void SendDeferred();

  const SchedulerOptions& options_;
  BlockPool& pool_;
  SchedulerPlan& plan_;
  Link host_link_;
  PerTier<Link> links_;
  TransferId last_id_ = 0;
  int lookups_in_flight_ = 0;
  std::vector<QueuedJob> queued_;  // The jobs that may have loads to begin, oldest first.
  int unsent_loads_ = 0;
  int loading_jobs_ = 0;
  PerTier<int> loads_in_flight_;
  absl::btree_map<TransferId, ActiveLoad> loads_;
  absl::btree_map<TransferId, BlockPin> stores_;
  std::deque<Deferred> deferred_;
};

}  // namespace rekindle
