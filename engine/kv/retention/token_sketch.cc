#include "engine/kv/retention/token_sketch.h"

#include <bit>
#include <cstdint>

namespace rekindle {
namespace {

constexpr size_t kMostSamples = 4096;

}  // namespace

// This is a count sketch: each coordinate is added to one dimension, with a sign that its index
// decides.
void TokenSketch::AddToken(std::span<const float> embedding) {
  PromptEmbedding& folded = tokens_.emplace_back();
  for (size_t i = 0; i < embedding.size(); ++i) {
    const bool flips = std::popcount(i * uint64_t{0x9e3779b97f4a7c15}) % 2 == 1;
    folded[i % folded.size()] += flips ? -embedding[i] : embedding[i];
  }
}

PromptEmbedding TokenSketch::MeanEmbedding(std::span<const Token> tokens) const {
  const size_t stride = std::bit_ceil((tokens.size() + kMostSamples - 1) / kMostSamples);
  const size_t samples = (tokens.size() + stride - 1) / stride;
  const float share = 1 / static_cast<float>(samples);
  PromptEmbedding mean{};
  for (size_t i = 0; i < tokens.size(); i += stride) {
    const PromptEmbedding& token = tokens_[tokens[i]];
    for (size_t j = 0; j < mean.size(); ++j) mean[j] += share * token[j];
  }
  return mean;
}

}  // namespace rekindle
