#include "engine/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace rekindle {
namespace {

double Stretched(double frequency, const Llama3Scaling& scaling) {
  const double turns = scaling.original_context_tokens * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - scaling.low_frequency_turns) /
                                     (scaling.high_frequency_turns - scaling.low_frequency_turns),
                                 0.0, 1.0);
  return std::lerp(frequency / scaling.factor, frequency, kept);
}

}  // namespace

std::vector<float> RopeFrequencies(int head_size, double theta,
                                   const std::optional<Llama3Scaling>& scaling) {
  std::vector<float> frequencies;
  for (int i = 0; i < head_size; i += 2) {
    // This rounds to float exactly where transformers does, because a position of 100,000 magnifies
    // the last bit.
    const double exponent = static_cast<float>(i) / static_cast<float>(head_size);
    const float frequency = 1 / static_cast<float>(std::pow(theta, exponent));
    frequencies.push_back(scaling ? static_cast<float>(Stretched(frequency, *scaling)) : frequency);
  }
  return frequencies;
}

}  // namespace rekindle
