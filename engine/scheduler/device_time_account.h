#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "engine/scheduler/engine_job.h"
#include "engine/scheduler/queued_step.h"

namespace rekindle {

// How an engine's time has been spent since it started.
struct DeviceTotals {
  std::map<std::string, DeviceTime> by_tenant;
  double idle_s = 0;
};

// Charges every moment of an engine's life to exactly one use. A step is charged to the requests in
// it. A gap, which is a time with no step in flight, is charged to the jobs whose blocks are
// loading, or else counts as idle. A job's tenant is charged even after the job has ended. Not
// thread-safe.
class DeviceTimeAccount {
 public:
  // Returns null if the job has ended.
  using Find = absl::FunctionRef<EngineJob*(RequestId)>;

  // Returns the tenant's total, whose address never changes.
  DeviceTime& Open(const std::string& tenant) { return totals_.by_tenant[tenant]; }

  // Charges the time up to `now`, in which no step has run.
  void ChargeGap(absl::Time now, Find find);
  // Notes which jobs are loading during the gap that starts now.
  void BeginGap(std::span<EngineJob* const> running);
  // Charges the oldest step, which ended at `now`. Each slice pays for the time that `model` says
  // it adds, and for an equal share of the step's fixed time.
  void ChargeStep(const QueuedStep& step, const StepTimeModel& model, absl::Time now, Find find);

  // Call this for a request that ends before `step` does. It adds the request's predicted part of
  // the step to its usage. Its tenant is charged the real time later.
  static void AddPredictedTime(const QueuedStep& step, const StepTimeModel& model, EngineJob& job);

  const DeviceTotals& totals() const { return totals_; }

 private:
  double SecondsUntil(absl::Time now);

  DeviceTotals totals_;
  std::optional<absl::Time> charged_until_;
  std::vector<std::pair<RequestId, DeviceTime*>> loading_;
};

}  // namespace rekindle
