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

// Returns the share of rotation `index` that is slowed, from 0 to 1.
float SlowedShare(int index, int head_size, double theta, const YarnScaling& yarn) {
  const auto index_of = [&](double turns) {
    return head_size * std::log(yarn.original_context_tokens / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(theta));
  };
  double first = index_of(yarn.high_frequency_turns);
  double last = index_of(yarn.low_frequency_turns);
  if (yarn.rounds_indices) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, head_size - 1.0);
  const double range = first == last ? 0.001 : last - first;
  return std::clamp(static_cast<float>(index - first) / static_cast<float>(range), 0.0F, 1.0F);
}

}  // namespace

std::vector<float> RopeFrequencies(int head_size, double theta, const RopeScaling& scaling) {
  std::vector<float> frequencies;
  for (int i = 0; i < head_size; i += 2) {
    // This rounds to float exactly where transformers does, because a position of 100,000 magnifies
    // the last bit.
    const double exponent = static_cast<float>(i) / static_cast<float>(head_size);
    const auto power = static_cast<float>(std::pow(theta, exponent));
    float frequency = 1 / power;
    if (const auto* llama3 = std::get_if<Llama3Scaling>(&scaling)) {
      frequency = static_cast<float>(Stretched(frequency, *llama3));
    } else if (const auto* linear = std::get_if<LinearScaling>(&scaling)) {
      frequency /= static_cast<float>(linear->factor);
    } else if (const auto* yarn = std::get_if<YarnScaling>(&scaling)) {
      const float slowed = 1 / (static_cast<float>(yarn->factor) * power);
      const float kept = 1 - SlowedShare(i / 2, head_size, theta, *yarn);
      frequency = slowed * (1 - kept) + frequency * kept;
    }
    frequencies.push_back(frequency);
  }
  return frequencies;
}

}  // namespace rekindle
