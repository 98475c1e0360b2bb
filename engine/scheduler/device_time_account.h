#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "engine/scheduler/sequence.h"
#include "engine/scheduler/step_builder.h"

namespace rekindle {

// Since an engine started.
struct DeviceTotals {
  std::map<std::string, DeviceTime> by_tenant;
  double idle_s = 0;
};

// Charges every moment of an engine's life to exactly one use: to the requests in a step; between
// steps, to those whose blocks are loading; or else to idleness. A request that has ended still
// costs its tenant. Pure, and not thread-safe.
class DeviceTimeAccount {
 public:
  // Null if the request has ended.
  using Find = absl::FunctionRef<Sequence*(RequestId)>;

  void Open(Sequence& sequence) { sequence.account = &totals_.by_tenant[sequence.request.tenant]; }

  // For the time until `now`, in which no step ran.
  void ChargeGap(absl::Time now, Find find);
  // Says who waits for loads during the gap that starts now.
  void BeginGap(std::span<Sequence* const> running);
  // For the oldest step, which ended at `now`. Each slice pays for what `model` says that it adds,
  // and an equal share of the rest.
  void ChargeStep(const QueuedStep& step, const StepTimeModel& model, absl::Time now, Find find);

  // For a request that ends before `step` does: puts the step's predicted time in its usage. Its
  // tenant is charged the real time later.
  static void Anticipate(const QueuedStep& step, const StepTimeModel& model, Sequence& sequence);

  const DeviceTotals& totals() const { return totals_; }

 private:
  double SecondsUntil(absl::Time now);

  DeviceTotals totals_;
  std::optional<absl::Time> charged_until_;
  std::vector<std::pair<RequestId, DeviceTime*>> restoring_;
};

}  // namespace rekindle
