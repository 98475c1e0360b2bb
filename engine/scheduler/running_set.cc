#include "engine/scheduler/running_set.h"

#include <algorithm>
#include <functional>

namespace rekindle {
namespace {

// The most loads from one tier that may be in flight. This many keep a link busy. With more, one
// engine's restore would fill the queue of a disk that all engines share, and the node would load
// no faster than one PCIe link. Each tier has its own window, so that one that hangs does not take
// up the others' room.
constexpr int kLoadWindow = 32;
// A prefetch has a smaller window, so it begins no load while a request keeps the tier busy.
constexpr int kPrefetchLoadWindow = 4;

template <typename Job>
void InsertByPriority(std::vector<Job*>& jobs, Job& job) {
  const auto priority = [](const Job* other) { return other->priority; };
  jobs.insert(std::ranges::upper_bound(jobs, job.priority, {}, priority), &job);
}

// Returns the number of pages that the request is expected to add before it ends.
int ExpectedGrowth(const Sequence& sequence, const EngineLoad& rates) {
  return std::max(0, ExpectedBlocks(sequence.DemandWith(), rates) - sequence.kv.pages());
}

}  // namespace

bool RunningSet::Fits(const SequenceKv& kv, int max_tokens) const {
  const int pages = kv.pages_at_admission();
  const int reserve = jobs_.empty() ? 0 : GrowthReserve() + kv.PagesToReserve(max_tokens);
  const int excess = pages + reserve - pool_.available();
  return excess <= 0 || excess <= kv.prefix().PinnedPrefixBlocks();
}

// The partial request is certain to get its other blocks, because every running request ends and
// only cheaper ones that fit whole may pass it. There is never a second, because two could
// deadlock, each holding what the other needs. A request that has been preempted is never partial,
// because it could then be admitted and preempted over and over.
bool RunningSet::MayStartAsPartial(const Sequence& sequence, absl::Time now) const {
  if (partial_ != nullptr || sequence.was_preempted) return false;
  const int spare = SpareBlocks(now);
  if (!options_.admission_policy->ShouldStartAsPartial(spare)) return false;
  // Its cached blocks, its window and its states use up spare blocks, and there must be some left
  // to compute in.
  const SequenceKv& kv = sequence.kv;
  const int full_pages =
      BlocksFor(kv.tokens() + 1, options_.block_tokens) * options_.shape.full_pages;
  const int other_pages = kv.pages_at_admission() - full_pages;
  return spare > other_pages && spare > other_pages + kv.prefix().EvictableBlocks();
}

void RunningSet::Add(Sequence& sequence, int blocks_to_compute, bool fits) {
  sequence.kv.OpenPages(blocks_to_compute);
  Start(sequence, kLoadWindow);
  InsertByPriority(sequences_, sequence);
  if (fits) {
    sequence.kv.AllocateBlocks(sequence.kv.missing_blocks());
  } else {
    partial_ = &sequence;
  }
}

void RunningSet::AddPrefetch(EngineJob& prefetch) {
  prefetch.kv.OpenPages(/*blocks_to_compute=*/0, /*computes=*/false);
  Start(prefetch, kPrefetchLoadWindow);
  InsertByPriority(prefetches_, prefetch);
  prefetch.kv.AllocateBlocks(prefetch.kv.missing_blocks());
}

void RunningSet::Start(EngineJob& job, int load_window) {
  job.kv.StoreUnstoredHits(std::bind_front(&TransferManager::Store, &transfers_));
  transfers_.QueueLoads(job, load_window);
  InsertByPriority(jobs_, job);
}

bool RunningSet::FeedPartial(absl::Time now) {
  SequenceKv& kv = partial_->kv;
  const int reserve = jobs_.size() > 1 ? GrowthReserve() : 0;
  const bool fits = kv.missing_blocks() + reserve <= pool_.available();
  kv.AllocateBlocks(fits ? kv.missing_blocks() : SpareBlocks(now));
  if (fits) partial_ = nullptr;
  return fits;
}

void RunningSet::Remove(EngineJob& job) {
  std::erase(jobs_, &job);
  std::erase(sequences_, &job);
  std::erase(prefetches_, &job);
  if (partial_ == &job) partial_ = nullptr;
  transfers_.CancelLoads(job);
  job.kv.MakeLastCheckpoint(std::bind_front(&TransferManager::Store, &transfers_));
  job.kv.ReleasePages();
}

void RunningSet::ReleaseOldPages() {
  for (Sequence* sequence : sequences_) sequence->kv.ReleaseOldPages();
}

// An answer's snapshot is usually replaced by its next, so it leaves the room that prompts need for
// theirs.
void RunningSet::TakeDueSnapshots() {
  int reserved = 0;
  for (const Sequence* sequence : sequences_) reserved += sequence->kv.PagesForNextSnapshot();
  for (Sequence* sequence : sequences_) {
    if (!sequence->MayGoOn()) continue;
    sequence->kv.TakeSnapshotIfDue(reserved, std::bind_front(&TransferManager::Store, &transfers_));
  }
}

int RunningSet::GrowthReserve() const {
  int pages = 0;
  for (const Sequence* sequence : sequences_) {
    pages += sequence->kv.PagesToReserve(sequence->max_size);
  }
  return pages;
}

int RunningSet::SpareBlocks(absl::Time now) const {
  const EngineLoad rates = Rates(now);
  int growth = 0;
  for (const Sequence* sequence : sequences_) growth += ExpectedGrowth(*sequence, rates);
  return pool_.available() - std::max(growth, GrowthReserve());
}

EngineLoad RunningSet::Rates(absl::Time now) const {
  EngineLoad load;
  load.running = static_cast<int>(jobs_.size());
  load.max_running = options_.max_running;
  load.shape = options_.shape;
  load.block_bytes = options_.block_bytes;
  load.block_tokens = options_.block_tokens;
  load.blocks = pool_.size();
  load.free_blocks = pool_.free();
  load.pinned_blocks = pool_.size() - pool_.available();
  load.target_ttft_s = absl::ToDoubleSeconds(options_.target_ttft);
  load.host_link = transfers_.host_link();
  estimator_.Describe(now, load);
  StepWork decodes;
  for (const EngineJob* job : jobs_) {
    decodes.Add(job->kv.tokens(), 1, load.step_time.window);
    load.backlog_s += load.step_time.MarginalSeconds(job->kv.PrefillWork());
  }
  load.decode_step_s = load.step_time.Seconds(decodes);
  return load;
}

void RunningSet::AddNeedsTo(EngineLoad& load) const {
  for (const Sequence* sequence : sequences_) {
    load.expected_extra_blocks += sequence->kv.missing_blocks() + ExpectedGrowth(*sequence, load);
    load.longest_prefill_s = std::max(load.longest_prefill_s,
                                      load.step_time.MarginalSeconds(sequence->kv.PrefillWork()));
  }
}

}  // namespace rekindle
