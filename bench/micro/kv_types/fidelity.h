// Measures how far one model's predictions of a text are from another's.
#pragma once

#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/token.h"
#include "engine/backend.h"

namespace rekindle {

// Each figure is averaged over every token of the text but the first.
struct Fidelity {
  double baseline_perplexity = 0;
  double perplexity = 0;
  double divergence = 0;      // The Kullback-Leibler divergence, in nats for each token.
  double same_top_token = 0;  // The fraction of tokens for which both have the same likeliest one.
};

// Computes tokens [begin, end) in one step, and returns the logits after each as [token][vocab].
// Earlier calls must have computed the tokens before `begin`.
StatusOr<std::vector<float>> LogitsOf(Backend& backend, std::span<const Token> tokens, int begin,
                                      int end);

// Runs both models over `tokens`, of which there must be at least two.
StatusOr<Fidelity> MeasureFidelity(Device& device, const Model& baseline, const Model& model,
                                   std::span<const Token> tokens, int threads);

}  // namespace rekindle
