#include "engine/kv/checkpointer.h"

#include <algorithm>
#include <utility>

namespace rekindle {
namespace {

// A slice is shortened by at most this fraction so that it ends with a block.
constexpr int kAlignmentDivisor = 8;

}  // namespace

Checkpointer::Checkpointer(const CachedPrefix& prefix, int point, WindowPages window,
                           StatePages state, CheckpointSchedule schedule, CheckpointTotals& totals)
    : shape_(prefix.shape()),
      block_tokens_(prefix.block_tokens()),
      resume_point_(point),
      planned_(point * block_tokens_),
      committed_(planned_),
      window_(std::move(window)),
      state_(std::move(state)),
      schedule_(std::move(schedule)),
      totals_(&totals) {}

void Checkpointer::AddFork(int point) {
  if (point * block_tokens_ > planned_) schedule_.AddFork(point);
}

bool Checkpointer::HasCheckpointToCome(int after, int most) const {
  return schedule_.FirstFrom(after + 1).value_or(most + 1) <= most;
}

void Checkpointer::ReleaseOldPages(bool decoding) {
  if (shape_.window_pages == 0) return;
  // The window of the last block boundary is kept, because the sequence may end at any token. An
  // answer may also end before the token that is in flight.
  int point = (decoding && committed_ < planned_ ? planned_ - 1 : planned_) / block_tokens_;
  if (!schedule_.empty()) point = std::min(point, schedule_.front());
  if (is_leaving_checkpoint()) point = std::min(point, made_.back());
  window_.ReleaseBefore(std::min(FirstBlockOfCheckpoint(point), committed_ / block_tokens_));
}

void Checkpointer::AddPagesForNextToken(BlockPool& pool) {
  if (PagesForNextToken() > 0) window_.Grow(pool, planned_ + 1);
}

void Checkpointer::TakeSnapshotIfDue(const CachedPrefix& prefix, bool decoding, int reserved,
                                     StorePage store) {
  awaits_step_ = false;
  const int point = planned_ / block_tokens_;
  if (!has_state() || planned_ % block_tokens_ != 0 || state_.point() == point) return;
  if (!decoding && schedule_.FirstFrom(point) != point) return;
  awaits_step_ = is_leaving_checkpoint() && committed_ < planned_;
  if (awaits_step_ || !state_.TakeSnapshot(prefix.pool(), point, decoding ? reserved : 0)) return;
  MakeDueCheckpoints(prefix, store);
}

int Checkpointer::TokensAllowed(int available) const {
  if (awaits_step_) return 0;
  int end = window_.Reach(available);
  // A window needs no cut to have a checkpoint. Without one, it holds the checkpoint's blocks for
  // longer, which does not matter close to the prompt's end.
  const std::optional<int> next = schedule_.FirstFrom(planned_ / block_tokens_ + 1);
  if (next && (has_state() || *next < schedule_.last_point() - 1)) {
    end = std::min(end, *next * block_tokens_);
  }
  return std::max(0, end - planned_);
}

int Checkpointer::AlignSlice(int count) const {
  const int excess = (planned_ + count) % block_tokens_;
  return has_state() && excess <= count / kAlignmentDivisor ? count - excess : count;
}

void Checkpointer::PlanSlice(BlockPool& pool, int count, Slice& slice) {
  const int end = planned_ + count;
  if (shape_.window_pages > 0) {
    window_.Grow(pool, end);
    slice.window_pages = window_.Table(planned_, end);
  }
  if (has_state()) state_.FillSlice(slice, block_tokens_);
  planned_ = end;
}

void Checkpointer::Commit(const CachedPrefix& prefix, int end, StorePage store) {
  for (int block = committed_ / block_tokens_; block < end / block_tokens_; ++block) {
    window_.Publish(prefix, block, store);
  }
  committed_ = end;
  MakeDueCheckpoints(prefix, store);
}

void Checkpointer::MakeDueCheckpoints(const CachedPrefix& prefix, StorePage store) {
  state_.Commit(prefix, committed_);
  while (!schedule_.empty() && schedule_.front() * block_tokens_ <= committed_) {
    const int point = schedule_.front();
    // Its snapshot can still be taken while no slice follows it.
    if (has_state() && point * block_tokens_ == planned_ && state_.point() != point) return;
    if (!Make(prefix, point, store)) ++totals_->skipped;
    schedule_.PopFront();
  }
}

void Checkpointer::Finish(const CachedPrefix& prefix, StorePage store) {
  const int point = committed_ / block_tokens_;
  if (has_state() && planned_ == point * block_tokens_ && state_.point() != point) {
    state_.TakeLastSnapshot(point);
    state_.Commit(prefix, committed_);
  }
  if (point <= latest() || Make(prefix, point, store) || !has_state()) return;
  if (point > schedule_.last_point()) ++totals_->evicted;
  if (state_.point() > latest() && state_.point() < point) Make(prefix, state_.point(), store);
}

bool Checkpointer::Make(const CachedPrefix& prefix, int point, StorePage store) {
  BlockPool& pool = prefix.pool();
  bool is_whole = true;
  prefix.ForEachCheckpointPage(
      point, [&](GroupBlock, int, const BlockKey& key) { is_whole = is_whole && pool.Holds(key); });
  if (!is_whole) return false;
  const int stored_before = latest();
  prefix.ForEachCheckpointPage(point, [&](GroupBlock of, int, const BlockKey& key) {
    BlockPin page = pool.Find(key);
    pool.SetKeeping(page, Keeping::kNormal);
    // The checkpoint before has offered the blocks that the two share, and a model with no full
    // group offers every block of its window as it fills.
    if (of.block < stored_before || (of.group == CacheGroup::kWindow && shape_.full_pages == 0)) {
      return;
    }
    store(key, std::move(page), point <= prefix.stored().disk_blocks);
  });
  made_.push_back(point);
  ++totals_->taken;
  return true;
}

void Checkpointer::ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const {
  window_.ForEachPin(visit);
  state_.ForEachPin(visit);
}

}  // namespace rekindle
