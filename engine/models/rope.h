#pragma once

#include <variant>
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

// How YaRN stretches RoPE. It blends like Llama3Scaling, but linearly in a rotation's index,
// between the indices at which a rotation makes these numbers of turns.
struct YarnScaling {
  double factor = 1;
  double low_frequency_turns = 1;
  double high_frequency_turns = 32;
  int original_context_tokens = 0;
  bool rounds_indices = true;  // The blended range is widened to whole indices.
};

// Slows every rotation by `factor`.
struct LinearScaling {
  double factor = 1;
};

using RopeScaling = std::variant<std::monostate, Llama3Scaling, YarnScaling, LinearScaling>;

struct RopeConfig {
  std::vector<float> frequencies{};
  // YaRN lengthens every rotated query and key by one factor. This is its square, by which the
  // attention scores grow.
  float attention_scale = 1;
  int context_tokens = 0;  // The model's context, which a scaling may have lengthened.
};

// Returns one table for Program::rope_frequencies.
std::vector<float> RopeFrequencies(int head_size, double theta, const RopeScaling& scaling = {});

}  // namespace rekindle
