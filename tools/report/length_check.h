#pragma once

#include <cmath>
#include <string_view>

#include "core/base/status.h"
#include "tools/report/run_report.h"

namespace rekindle {

// Notices a run whose prompts or answers were not as long as its workload says.
class LengthCheck {
 public:
  void Add(int asked_tokens, int got_tokens) {
    asked_ += asked_tokens;
    got_ += got_tokens;
  }

  void Warn(std::string_view what, std::string_view advice, RunReport& report) const {
    if (std::abs(got_ - asked_) <= kTolerance * asked_) return;
    report.warnings.push_back(fmt::format("{} had {:.0f}% of the tokens asked for; {}", what,
                                          100 * got_ / asked_, advice));
  }

 private:
  static constexpr double kTolerance = 0.02;

  double asked_ = 0;
  double got_ = 0;
};

}  // namespace rekindle
