#include "engine/scheduler/step_builder.h"

#include <algorithm>
#include <utility>

#include "engine/sampling/make_sample_spec.h"

namespace rekindle {
namespace {

// Slices are cut to multiples of this, which suits the kernels' tiles. One such piece is granted
// whatever the time, so that prompts advance under any target.
constexpr int kSliceQuantum = 16;
// With nobody decoding, a step's length delays only new arrivals and cancellations.
constexpr double kPrefillOnlyFactor = 5;

}  // namespace

void StepBuilder::AddDecode(Sequence& sequence) {
  if (tokens_left_ == 0) return;
  if (share_) {
    TenantState::StepUse& use = sequence.tenant->step;
    const double seconds = use.decode_s + step_time_.SliceSeconds(sequence.planned, 1);
    if (use.decodes > 0 && (use.decodes >= share_->decodes || seconds > share_->seconds)) return;
    ++use.decodes;
    use.decode_s = seconds;
  }
  AddSlice(sequence, 1);
}

double StepBuilder::PrefillSecondsAllowed() const {
  const double target_s = absl::ToDoubleSeconds(target_itl_);
  if (empty()) return kPrefillOnlyFactor * std::max(target_s, step_time_.fixed_s);
  // Slices cheaper than the step's fixed part would spend most of the device on reading weights.
  return std::max(target_s - step_time_.Seconds(record_.work), step_time_.fixed_s);
}

double StepBuilder::AddPrefill(Sequence& sequence) {
  sequence.SkipFullPages();
  int count = sequence.ComputableTokens(tokens_left_);
  if (count == 0) return 0;

  const bool first = !prefill_seconds_left_;
  double& seconds_left =
      first ? prefill_seconds_left_.emplace(PrefillSecondsAllowed()) : *prefill_seconds_left_;
  const auto seconds = [&] { return step_time_.SliceSeconds(sequence.planned, count); };
  const auto cut_to = [&](double limit_s, bool is_first) {
    while (count > (is_first ? kSliceQuantum : 0) && seconds() > limit_s) {
      count = (count - 1) / kSliceQuantum * kSliceQuantum;
    }
  };
  double& tenant_s = sequence.tenant->step.prefill_s;
  cut_to(seconds_left, first);
  if (share_) cut_to(share_->seconds - tenant_s, tenant_s == 0);
  if (count == 0) return 0;
  const double added_s = seconds();
  seconds_left -= added_s;
  tenant_s += added_s;

  if (sequence.pages[sequence.planned / kBlockTokens].state == Page::State::kFull) {
    CopyLastPage(sequence);
  }
  AddSlice(sequence, count);
  return added_s;
}

// A published block is never written, so a wholly cached prompt computes its last token in a copy.
// The page that admission set aside for the next token takes that copy.
void StepBuilder::CopyLastPage(Sequence& sequence) {
  const auto shared = sequence.pages.begin() + sequence.planned / kBlockTokens;
  step_.copies.push_back({shared->block.id(), sequence.pages.back().block.id()});
  record_.copy_sources.push_back(std::move(shared->block));
  sequence.pages.erase(shared);
}

void StepBuilder::AddSlice(Sequence& sequence, int count) {
  const int begin = sequence.planned;
  const int end = begin + count;
  Slice& slice = step_.slices.emplace_back();
  slice.position = begin;
  if (begin == sequence.size()) {
    slice.tokens.push_back(0);
    slice.carried_from = sequence.draw_index;
  } else if (count == 1) {
    slice.tokens.push_back(sequence.tokens[begin]);
  } else {
    slice.tokens.assign(sequence.tokens.begin() + begin, sequence.tokens.begin() + end);
  }
  slice.blocks.resize(BlocksFor(end));
  for (size_t i = 0; i < slice.blocks.size(); ++i) slice.blocks[i] = sequence.pages[i].block.id();

  const bool decodes = sequence.decoding;
  const bool samples = end >= sequence.size();
  if (samples) {
    slice.sample =
        MakeSampleSpec(sequence.request, sequence.output(), end - sequence.usage.prompt_tokens,
                       vocab_, std::exchange(sequence.mask, {}));
    sequence.draw_index = draws_++;
    sequence.decoding = true;
  }
  sequence.MarkPlanned(count);
  sequence.last_step = number_;
  tokens_left_ -= count;
  record_.parts.push_back({sequence.id, begin, end, samples, decodes, sequence.account});
  record_.work.Add(begin, count);
}

}  // namespace rekindle
