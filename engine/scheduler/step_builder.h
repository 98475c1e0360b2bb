#pragma once

#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "core/step_time.h"
#include "engine/scheduler/sequence.h"
#include "engine/scheduler/tenant_shares.h"
#include "engine/step.h"

namespace rekindle {

// What the scheduler remembers of a step until it has run.
struct QueuedStep {
  struct Part {
    RequestId request = 0;
    int begin = 0;
    int end = 0;
    bool samples = false;
    bool decodes = false;
    DeviceTime* account = nullptr;
  };

  std::vector<Part> parts;
  std::vector<BlockPin> copy_sources;
  StepWork work;
  absl::Time queued;
};

// Spends one step's budget of tokens and time: decodes first, then slices of prompts.
class StepBuilder {
 public:
  // Steps are numbered from 1. Without a `share`, one tenant may have the whole step.
  StepBuilder(int64_t number, int max_tokens, int vocab, const StepTimeModel& step_time,
              absl::Duration target_itl, std::optional<TenantStepBudget> share)
      : number_(number),
        tokens_left_(max_tokens),
        vocab_(vocab),
        step_time_(step_time),
        target_itl_(target_itl),
        share_(share) {}

  void Reserve(size_t slices) {
    step_.slices.reserve(slices);
    record_.parts.reserve(slices);
  }
  bool empty() const { return step_.slices.empty(); }

  // Adds the token at `sequence.planned`, for which there must be a page, if there is room.
  void AddDecode(Sequence& sequence);
  // Adds as much as there is room for, and gives the seconds that adds. Call after all decodes.
  double AddPrefill(Sequence& sequence);

  Step TakeStep() { return std::move(step_); }
  QueuedStep TakeRecord() { return std::move(record_); }

 private:
  double PrefillSecondsAllowed() const;
  void AddSlice(Sequence& sequence, int count);
  void CopyLastPage(Sequence& sequence);

  const int64_t number_;
  int tokens_left_;
  const int vocab_;
  const StepTimeModel& step_time_;
  const absl::Duration target_itl_;
  const std::optional<TenantStepBudget> share_;
  std::optional<double> prefill_seconds_left_;  // Set at the first prefill.
  int draws_ = 0;
  Step step_;
  QueuedStep record_;
};

}  // namespace rekindle
