#include "tools/workload/workload.h"

#include <limits>

#include "tools/workload/request_source.h"

namespace rekindle {

Workload::Workload(const WorkloadSpec& spec)
    : source_(spec.arrivals == ArrivalPattern::kTrace ? MakeTraceSource(spec)
                                                      : MakeScenarioSource(spec)),
      warmup_(spec.warmup),
      cooldown_(spec.cooldown),
      measured_until_(spec.warmup + spec.duration.value_or(absl::InfiniteDuration())),
      left_to_measure_(spec.requests ? *spec.requests : std::numeric_limits<int64_t>::max()) {}

Workload::~Workload() = default;

absl::Duration Workload::NextDue() const {
  if (left_to_measure_ == 0 && cooldown_ == absl::ZeroDuration()) return absl::InfiniteDuration();
  const absl::Duration due = source_->NextDue();
  return due < measured_until_ + cooldown_ ? due : absl::InfiniteDuration();
}

std::optional<WorkloadRequest> Workload::Pop(absl::Duration now) {
  const absl::Duration due = NextDue();
  if (due > now || due == absl::InfiniteDuration()) return std::nullopt;
  WorkloadRequest request = source_->Pop(popped_);
  request.id = popped_++;
  request.due = due;
  request.is_measured = left_to_measure_ > 0 && warmup_ <= due && due < measured_until_;
  if (request.is_measured && --left_to_measure_ == 0) measured_until_ = due;
  ++in_flight_;
  return request;
}

void Workload::End(int64_t id, absl::Duration now, bool succeeded) {
  --in_flight_;
  source_->End(id, now, succeeded);
}

bool Workload::Done() const { return in_flight_ == 0 && NextDue() == absl::InfiniteDuration(); }

}  // namespace rekindle
