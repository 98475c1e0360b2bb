#include "engine/scheduler/rate_estimator.h"

#include <algorithm>
#include <cmath>

namespace rekindle {
namespace {

constexpr int kRequestsRemembered = 64;

}  // namespace

void RateEstimator::ObserveStep(const StepWork& work, absl::Duration took, absl::Time now) {
  fit_.Observe(work, absl::ToDoubleSeconds(took));
  utilisation_ = UtilisationAt(now) + step_time().MarginalSeconds(work) / kUtilisationMemorySeconds;
  utilisation_time_ = now;
}

void RateEstimator::ObserveUsage(const Usage& usage) {
  requests_ = std::min(requests_ + 1, kRequestsRemembered);
  const double weight = 1.0 / (requests_ + 1);
  output_tokens_ += weight * (usage.output_tokens - output_tokens_);
  prompt_tokens_ += weight * (usage.prompt_tokens - prompt_tokens_);
  cached_tokens_ += weight * (usage.total_cached_tokens() - cached_tokens_);
}

void RateEstimator::Describe(absl::Time now, EngineLoad& load) const {
  load.step_time = step_time();
  load.utilisation = UtilisationAt(now);
  load.expected_output_tokens = output_tokens_;
  load.cached_fraction = prompt_tokens_ > 0 ? cached_tokens_ / prompt_tokens_ : 0;
}

double RateEstimator::UtilisationAt(absl::Time now) const {
  const double age_s = std::max(0.0, absl::ToDoubleSeconds(now - utilisation_time_));
  return utilisation_ * std::exp(-age_s / kUtilisationMemorySeconds);
}

}  // namespace rekindle
