#pragma once

#include <span>
#include <vector>

#include "absl/time/time.h"
#include "core/report.h"
#include "engine/kv/block_pool.h"
#include "engine/scheduler/rate_estimator.h"
#include "engine/scheduler/scheduler_options.h"
#include "engine/scheduler/sequence.h"
#include "engine/scheduler/transfer_manager.h"

namespace rekindle {

// The jobs that have a slot and pages, and the rules for whether another one fits. Not thread-safe.
//
// A job normally starts with blocks for all the tokens that it has. One request at a time, the
// partial request, may start with fewer and receive the rest as they come free.
class RunningSet {
 public:
  // The arguments must outlive this.
  RunningSet(const SchedulerOptions& options, const BlockPool& pool, TransferManager& transfers,
             const RateEstimator& estimator)
      : options_(options), pool_(pool), transfers_(transfers), estimator_(estimator) {}

  // jobs() is the union of sequences() and prefetches(). Each is ordered by priority, then by time
  // of admission.
  std::span<EngineJob* const> jobs() const { return jobs_; }
  std::span<Sequence* const> sequences() const { return sequences_; }
  std::span<EngineJob* const> prefetches() const { return prefetches_; }
  // Returns null if every running request has all its blocks.
  Sequence* partial() const { return partial_; }
  int free_slots() const { return options_.max_running - static_cast<int>(jobs_.size()); }

  // Whether the pool has blocks for all of `kv`, and then still has those that each request needs
  // for its next block. The new job counts among them if it may grow to `max_tokens`.
  bool Fits(const SequenceKv& kv, int max_tokens) const;
  // Whether a request that does not fit may start as the partial request.
  bool MayStartAsPartial(const Sequence& sequence, absl::Time now) const;

  // Opens the request's pages and queues its loads; see SequenceKv::OpenPages(). It gets all its
  // blocks if it `fits`. Otherwise it becomes the partial request, and gets them by FeedPartial().
  void Add(Sequence& sequence, int blocks_to_compute, bool fits);
  // The prefetch must fit.
  void AddPrefetch(EngineJob& prefetch);
  // Gives the partial request the rest of its blocks and returns true if it fits now. Otherwise
  // gives it the blocks that running answers are not expected to need.
  bool FeedPartial(absl::Time now);
  // Frees the job's slot, makes its last checkpoint and releases its pages.
  void Remove(EngineJob& job);

  // A model that is not plain calls these before and after its requests have taken the pages for
  // their next tokens. Snapshots come last because a request can do without one.
  void ReleaseOldPages();
  void TakeDueSnapshots();

  // Returns the engine's sizes and measured rates, and the work of the running jobs. It leaves out
  // the wait queue, and the fields that AddNeedsTo() fills in.
  EngineLoad Rates(absl::Time now) const;
  // Adds to a result of Rates() the further blocks that running requests are expected to need, and
  // the time of their longest prefill.
  void AddNeedsTo(EngineLoad& load) const;

 private:
  void Start(EngineJob& job, int load_window);
  // Returns the sum of SequenceKv::PagesToReserve() over the running requests.
  int GrowthReserve() const;
  // Returns the number of available blocks that running answers are not expected to grow into.
  int SpareBlocks(absl::Time now) const;

  const SchedulerOptions& options_;
  const BlockPool& pool_;
  TransferManager& transfers_;
  const RateEstimator& estimator_;
  std::vector<EngineJob*> jobs_;
  std::vector<Sequence*> sequences_;
  std::vector<EngineJob*> prefetches_;
  Sequence* partial_ = nullptr;
};

}  // namespace rekindle
