#include "engine/scheduler/step_builder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/sampling/make_sample_spec.h"

namespace rekindle {
namespace {

// A slice that exceeds a time budget is cut to a multiple of this many tokens, which suits the
// kernels' tiles. A step's first slice of a prompt may have this many whatever they cost, so that
// prompts advance under any target.
constexpr int kSliceQuantum = 16;
// When nobody is decoding, a long step delays only new arrivals and cancellations. It may then take
// this many times the inter-token latency target.
constexpr double kPrefillOnlyFactor = 5;

}  // namespace

bool StepBuilder::Fill(const RunningSet& running, TenantShares& tenants) {
  tenant_budget_ = tenants.BeginStep(running.jobs(), step_time_, options_.max_step_tokens);
  const size_t most_slices = running.sequences().size();
  step_.slices.reserve(most_slices);
  record_.parts.reserve(most_slices);
  std::vector<Sequence*> decoding;
  std::vector<Sequence*> prefilling;
  decoding.reserve(most_slices);
  for (Sequence* sequence : running.sequences()) {
    if (!sequence->kv.decoding()) {
      prefilling.push_back(sequence);
    } else if (sequence->CanDecode() && sequence->kv.HasPagesForNextToken()) {
      decoding.push_back(sequence);
    }
  }
  // If a tenant's answers do not all fit its budget, the one that has waited longest goes first.
  if (tenant_budget_) std::ranges::stable_sort(decoding, {}, &Sequence::last_step);
  for (Sequence* sequence : decoding) AddDecode(*sequence);
  std::ranges::sort(prefilling, GoesBefore);
  tenants.PutNextTenantFirst(prefilling);
  for (Sequence* sequence : prefilling) AddPrefill(*sequence);
  return !step_.slices.empty();
}

void StepBuilder::AddDecode(Sequence& sequence) {
  if (tokens_left_ == 0) return;
  if (tenant_budget_) {
    TenantState::StepUse& use = sequence.tenant->step;
    const double seconds = use.decode_s + step_time_.SliceSeconds(sequence.kv.planned(), 1);
    const bool exceeds =
        use.decodes >= tenant_budget_->decodes || seconds > tenant_budget_->seconds;
    if (use.decodes > 0 && exceeds) return;
    ++use.decodes;
    use.decode_s = seconds;
  }
  AddSlice(sequence, 1);
}

double StepBuilder::PrefillSecondsAllowed() const {
  const double target_s = absl::ToDoubleSeconds(options_.target_itl);
  if (step_.slices.empty()) return kPrefillOnlyFactor * std::max(target_s, step_time_.fixed_s);
  // Prompts get at least the step's fixed time. With less, the device would spend most of its time
  // on reading weights.
  return std::max(target_s - step_time_.Seconds(record_.work), step_time_.fixed_s);
}

void StepBuilder::AddPrefill(Sequence& sequence) {
  SequenceKv& kv = sequence.kv;
  kv.SkipCachedTokens(sequence.usage);
  int count = kv.ComputableTokens(tokens_left_, sequence.may_sample());
  if (count == 0) return;

  const bool first = !prefill_seconds_left_;
  double& seconds_left =
      first ? prefill_seconds_left_.emplace(PrefillSecondsAllowed()) : *prefill_seconds_left_;
  const auto seconds = [&] { return step_time_.SliceSeconds(kv.planned(), count); };
  const auto cut_to = [&](double limit_s, bool tenant_has_no_job) {
    while (count > (tenant_has_no_job ? kSliceQuantum : 0) && seconds() > limit_s) {
      count = (count - 1) / kSliceQuantum * kSliceQuantum;
    }
  };
  double& tenant_s = sequence.tenant->step.prefill_s;
  cut_to(seconds_left, first);
  if (tenant_budget_) cut_to(tenant_budget_->seconds - tenant_s, tenant_s == 0);
  if (count == 0) return;
  count = kv.AlignSlice(count);
  const double added_s = seconds();
  seconds_left -= added_s;
  tenant_s += added_s;

  kv.CopyLastPageIfFull(step_.copies, record_.copy_sources);
  AddSlice(sequence, count);
  // A prompt is ranked by the work that it has left, so it moves up as it advances.
  sequence.cost.compute_s -= added_s;
  sequence.UpdateRank(*options_.queue_policy);
}

void StepBuilder::AddSlice(Sequence& sequence, int count) {
  const int begin = sequence.kv.planned();
  const int end = begin + count;
  const bool decodes = sequence.kv.decoding();
  const bool samples = end >= sequence.size();
  Slice& slice = step_.slices.emplace_back();
  if (begin == sequence.size()) {
    slice.tokens.push_back(0);
    slice.carried_from = sequence.sample_index;
  } else if (count == 1) {
    slice.tokens.push_back(sequence.tokens[begin]);
  } else {
    slice.tokens.assign(sequence.tokens.begin() + begin, sequence.tokens.begin() + end);
  }
  sequence.kv.PlanTokens(count, sequence.usage, slice);
  if (samples) {
    slice.sample =
        MakeSampleSpec(sequence.request, sequence.output(), end - sequence.usage.prompt_tokens,
                       options_.vocab, std::exchange(sequence.mask, {}));
    sequence.sample_index = samples_++;
  }
  sequence.last_step = number_;
  tokens_left_ -= count;
  record_.parts.push_back({sequence.id, begin, end, samples, decodes, sequence.account});
  record_.work.Add(begin, count, step_time_.window);
}

}  // namespace rekindle
