#include "engine/scheduler/wait_queue.h"

#include <algorithm>
#include <limits>

#include "engine/scheduler/tenant_shares.h"

namespace rekindle {

WaitQueue::Needs WaitQueue::NeedsOf(const Sequence& sequence) {
  const RequestDemand demand = sequence.DemandWith();
  return {sequence.id, demand.tokens, demand.max_output_tokens, sequence.kv.PrefillWork()};
}

ptrdiff_t WaitQueue::IndexOf(RequestId id) const {
  return std::ranges::lower_bound(needs_, id, {}, &Needs::id) - needs_.begin();
}

void WaitQueue::Enter(const Sequence& sequence) {
  needs_.insert(needs_.begin() + IndexOf(sequence.id), NeedsOf(sequence));
  tenant_limit_.Add(sequence.request.tenant);
}

void WaitQueue::MakeReady(Sequence& sequence) {
  needs_[IndexOf(sequence.id)] = NeedsOf(sequence);  // The lookup may have shortened its prefill.
  ready_.insert(std::ranges::upper_bound(ready_, &sequence, GoesBefore, &Entry::sequence),
                {&sequence, sequence.tenant});
}

void WaitQueue::Leave(const Sequence& sequence) {
  needs_.erase(needs_.begin() + IndexOf(sequence.id));
  tenant_limit_.Add(sequence.request.tenant, -1);
  const auto entry = std::ranges::find(ready_, &sequence, &Entry::sequence);
  if (entry != ready_.end()) ready_.erase(entry);
}

std::optional<size_t> WaitQueue::NextInTurn(size_t first, const PendingPrefixes& pending) const {
  std::optional<size_t> chosen;
  TenantState::Standing best = {std::numeric_limits<double>::infinity(), 0};
  for (size_t i = first; i < ready_.size(); ++i) {
    const auto& [sequence, tenant] = ready_[i];
    if (tenant->standing() >= best || pending.ShouldWait(*sequence)) continue;
    best = tenant->standing();
    chosen = i;
  }
  return chosen;
}

void WaitQueue::AddNeedsTo(EngineLoad& load) const {
  // Nothing can alias local variables, so they stay in registers.
  const StepTimeModel step_time = load.step_time;
  int64_t blocks = load.expected_extra_blocks;
  double backlog_s = load.backlog_s;
  double longest_s = load.longest_prefill_s;
  for (const Needs& needs : needs_) {
    blocks += ExpectedBlocks({needs.tokens, needs.max_output_tokens, {}}, load);
    const double prefill_s = step_time.MarginalSeconds(needs.prefill);
    backlog_s += prefill_s;
    longest_s = std::max(longest_s, prefill_s);
  }
  load.expected_extra_blocks = blocks;
  load.backlog_s = backlog_s;
  load.longest_prefill_s = longest_s;
}

Status WaitQueue::Audit(int64_t expected) const {
  if (size() != expected) return Internal("{} requests are queued, not {}", size(), expected);
  for (const auto& [sequence, tenant] : ready_) {
    const ptrdiff_t index = IndexOf(sequence->id);
    const Needs now = NeedsOf(*sequence);
    if (index == size() || needs_[index].id != now.id || needs_[index].tokens != now.tokens ||
        needs_[index].prefill.tokens != now.prefill.tokens) {
      return Internal("the queue's copy of request {} is out of date", sequence->id);
    }
  }
  return OkStatus();
}

}  // namespace rekindle
