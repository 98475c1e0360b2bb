#pragma once

#include "absl/time/time.h"
#include "core/generator.h"
#include "core/report.h"
#include "core/step_time.h"

namespace rekindle {

// Learns an engine's speed and the shape of its traffic from the steps and requests that end. Not
// thread-safe.
class RateEstimator {
 public:
  explicit RateEstimator(AttentionWindow window = {}) : fit_(window) {}

  void ObserveStep(const StepWork& work, absl::Duration took, absl::Time now);
  // Learns from a step that served no request, so it does not count towards utilisation.
  void Calibrate(const StepWork& work, absl::Duration took) {
    fit_.Observe(work, absl::ToDoubleSeconds(took));
  }
  void ObserveUsage(const Usage& usage);

  const StepTimeModel& step_time() const { return fit_.model(); }
  // Sets the fields of `load` that this class learns.
  void Describe(absl::Time now, EngineLoad& load) const;

 private:
  double UtilisationAt(absl::Time now) const;

  StepTimeFit fit_;
  double utilisation_ = 0;
  absl::Time utilisation_time_ = absl::InfinitePast();
  // These three are moving averages over requests. `output_tokens_` starts at a guess.
  double output_tokens_ = 256;
  double prompt_tokens_ = 0;
  double cached_tokens_ = 0;
  int requests_ = 0;
};

}  // namespace rekindle
