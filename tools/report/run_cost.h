#pragma once

#include <optional>

#include "core/prices.h"

namespace rekindle {

// The money and power that a run's equipment takes. All of it is attributed to the output tokens.
struct RunCost {
  // Each of these returns nothing if its divisor is zero.
  std::optional<double> dollars_per_million_tokens() const {
    return Per(1e6 * dollars_per_hour.total(), 3600 * tokens_per_s);
  }
  std::optional<double> tokens_per_dollar() const {
    return Per(3600 * tokens_per_s, dollars_per_hour.total());
  }
  std::optional<double> tokens_per_joule() const { return Per(tokens_per_s, watts); }

  Equipment equipment;
  PerComponent dollars_per_hour;
  double watts = 0;  // This is an estimate from a model of power.
  double tokens_per_s = 0;

 private:
  static std::optional<double> Per(double amount, double divisor) {
    return divisor > 0 ? std::optional(amount / divisor) : std::nullopt;
  }
};

}  // namespace rekindle
