#include "engine/scheduler/queue_totals.h"

#include <algorithm>

namespace rekindle {

void QueueTotals::Set(const Sequence& sequence) {
  if (sequence.request.prefetch_only) return;
  auto entry = std::ranges::lower_bound(entries_, sequence.id, {}, &Entry::id);
  if (entry == entries_.end() || entry->id != sequence.id) {
    entry = entries_.emplace(entry);
    share_.Add(sequence.request.tenant);
  }
  const RequestDemand demand = sequence.Size();
  *entry = {sequence.id, demand.tokens, demand.max_output_tokens, sequence.PrefillWork()};
}

void QueueTotals::Erase(const Sequence& sequence) {
  const auto entry = std::ranges::lower_bound(entries_, sequence.id, {}, &Entry::id);
  if (entry == entries_.end() || entry->id != sequence.id) return;
  entries_.erase(entry);
  share_.Add(sequence.request.tenant, -1);
}

bool QueueTotals::IsCurrent(const Sequence& sequence) const {
  const auto entry = std::ranges::lower_bound(entries_, sequence.id, {}, &Entry::id);
  return entry != entries_.end() && entry->id == sequence.id && entry->tokens == sequence.size() &&
         entry->prefill.tokens == sequence.PrefillWork().tokens;
}

void QueueTotals::AddTo(EngineLoad& load) const {
  EngineLoad sum = load;  // Which nothing else can refer to, so its sums stay in registers.
  for (const Entry& entry : entries_) {
    sum.promised_blocks += ExpectedBlocks({entry.tokens, entry.max_output_tokens, {}}, sum);
    const double prefill_s = sum.step_time.MarginalSeconds(entry.prefill);
    sum.backlog_s += prefill_s;
    sum.longest_prefill_s = std::max(sum.longest_prefill_s, prefill_s);
  }
  load = sum;
}

}  // namespace rekindle
