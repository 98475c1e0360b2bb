#pragma once

#include <optional>
#include <vector>

namespace rekindle {

// Llama 3.1's way to a longer context. Of the rotations, those that turn fewer than
// `low_frequency_turns` times in the original context are slowed by `factor`, those that turn more
// than `high_frequency_turns` times are kept, and those between are blended.
struct Llama3Scaling {
  double factor = 1;
  double low_frequency_turns = 0;
  double high_frequency_turns = 0;  // Above `low_frequency_turns`.
  int original_context_tokens = 0;
};

// For ModelShape::rope_frequencies.
std::vector<float> RopeFrequencies(int head_size, double theta,
                                   const std::optional<Llama3Scaling>& scaling = std::nullopt);

}  // namespace rekindle
