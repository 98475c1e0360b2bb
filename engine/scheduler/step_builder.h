#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "core/step_time.h"
#include "engine/scheduler/queued_step.h"
#include "engine/scheduler/running_set.h"
#include "engine/scheduler/scheduler_options.h"
#include "engine/scheduler/tenant_shares.h"
#include "engine/step.h"

namespace rekindle {

// Builds one step from the running requests. It first adds a token for each request that is
// decoding, and then slices of prompts in queue order. Three budgets limit it: the most tokens in a
// step, the time that the inter-token latency target leaves for prompts, and each tenant's
// TenantStepBudget. Not thread-safe.
class StepBuilder {
 public:
  // Steps are numbered from 1. The references must outlive this.
  StepBuilder(int64_t number, const SchedulerOptions& options, const StepTimeModel& step_time)
      : number_(number),
        options_(options),
        step_time_(step_time),
        tokens_left_(options.max_step_tokens) {}

  // Call this once. It marks the chosen tokens as planned, and returns false if there are none.
  bool Fill(const RunningSet& running, TenantShares& tenants);

  Step TakeStep() { return std::move(step_); }
  QueuedStep TakeRecord() { return std::move(record_); }

 private:
  // Each adds as much of the request as the budgets allow. All decodes must come first.
  void AddDecode(Sequence& sequence);
  void AddPrefill(Sequence& sequence);
  double PrefillSecondsAllowed() const;
  void AddSlice(Sequence& sequence, int count);

  const int64_t number_;
  const SchedulerOptions& options_;
  const StepTimeModel& step_time_;
  int tokens_left_;
  std::optional<TenantStepBudget> tenant_budget_;
  std::optional<double> prefill_seconds_left_;  // This is set at the first slice of a prompt.
  int samples_ = 0;
  Step step_;
  QueuedStep record_;
};

}  // namespace rekindle
