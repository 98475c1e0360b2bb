// Measures how far one network's predictions of a text are from another's.
#pragma once

#include <span>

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

// Runs both networks over `tokens`, of which there must be at least two.
StatusOr<Fidelity> MeasureFidelity(Device& device, const Network& baseline, const Network& network,
                                   std::span<const Token> tokens, int threads);

}  // namespace rekindle
