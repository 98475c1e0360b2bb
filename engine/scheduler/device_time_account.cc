#include "engine/scheduler/device_time_account.h"

#include <algorithm>

namespace rekindle {
namespace {

void Charge(double DeviceTime::*use, double seconds, DeviceTime& tenant, EngineJob* job) {
  tenant.*use += seconds;
  if (job != nullptr) job->usage.device.*use += seconds;
}

double DeviceTime::*UseOf(const QueuedStep::Part& part) {
  return part.decodes ? &DeviceTime::decode_s : &DeviceTime::prefill_s;
}

}  // namespace

double DeviceTimeAccount::SecondsUntil(absl::Time now) {
  const absl::Time start = charged_until_.value_or(now);
  charged_until_ = std::max(start, now);
  return absl::ToDoubleSeconds(*charged_until_ - start);
}

void DeviceTimeAccount::ChargeGap(absl::Time now, Find find) {
  const double seconds = SecondsUntil(now);
  if (loading_.empty()) totals_.idle_s += seconds;
  for (const auto& [request, tenant] : loading_) {
    Charge(&DeviceTime::restore_s, seconds / std::ssize(loading_), *tenant, find(request));
  }
}

void DeviceTimeAccount::BeginGap(std::span<EngineJob* const> running) {
  loading_.clear();
  for (const EngineJob* job : running) {
    if (job->kv.loads_left() > 0) loading_.emplace_back(job->id, job->account);
  }
}

void DeviceTimeAccount::ChargeStep(const QueuedStep& step, const StepTimeModel& model,
                                   absl::Time now, Find find) {
  loading_.clear();
  // The fixed time is kept above zero, so that a model that has no timings yet divides the step
  // equally.
  const double fixed_s = std::max(model.fixed_s, 1e-9);
  const double scale = SecondsUntil(now) / (fixed_s + model.MarginalSeconds(step.work));
  const double share_s = fixed_s / std::ssize(step.parts);
  for (const QueuedStep::Part& part : step.parts) {
    Charge(UseOf(part), scale * (share_s + model.SliceSeconds(part.begin, part.end - part.begin)),
           *part.account, find(part.request));
  }
}

void DeviceTimeAccount::AddPredictedTime(const QueuedStep& step, const StepTimeModel& model,
                                         EngineJob& job) {
  const auto part = std::ranges::find(step.parts, job.id, &QueuedStep::Part::request);
  if (part == step.parts.end()) return;
  job.usage.device.*UseOf(*part) += model.fixed_s / std::ssize(step.parts) +
                                    model.SliceSeconds(part->begin, part->end - part->begin);
}

}  // namespace rekindle
