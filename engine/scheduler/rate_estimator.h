#pragma once

#include "absl/time/time.h"
#include "core/generator.h"
#include "core/report.h"
#include "core/step_time.h"

namespace rekindle {

// What an engine learns of its hardware and its traffic while it runs.
class RateEstimator {
 public:
  void ObserveStep(const StepWork& work, absl::Duration took, absl::Time now);
  // For a step that served nobody.
  void Calibrate(const StepWork& work, absl::Duration took) {
    fit_.Observe(work, absl::ToDoubleSeconds(took));
  }
  void ObserveUsage(const Usage& usage);

  const StepTimeModel& step_time() const { return fit_.model(); }
  // Sets the fields of `load` that are learned.
  void Describe(absl::Time now, EngineLoad& load) const;

 private:
  double UtilisationAt(absl::Time now) const;

  StepTimeFit fit_;
  double utilisation_ = 0;
  absl::Time utilisation_time_ = absl::InfinitePast();
  double output_tokens_ = 256;  // A guess, until the first answers replace it.
  double prompt_tokens_ = 0;
  double cached_tokens_ = 0;
  int requests_ = 0;
};

}  // namespace rekindle
