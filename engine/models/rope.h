#pragma once

#include <optional>
#include <vector>

namespace rekindle {

// How Llama 3.1 stretches RoPE to a longer context. A rotation that makes fewer than
// `low_frequency_turns` full turns over the original context is slowed by `factor`. One that makes
// more than `high_frequency_turns` is kept, and those in between are blended.
struct Llama3Scaling {
  double factor = 1;
  double low_frequency_turns = 0;
  double high_frequency_turns = 0;  // Above `low_frequency_turns`.
  int original_context_tokens = 0;
};

// Returns the values for ModelShape::rope_frequencies.
std::vector<float> RopeFrequencies(int head_size, double theta,
                                   const std::optional<Llama3Scaling>& scaling = std::nullopt);

}  // namespace rekindle
