// Measures how far one network's predictions of a text are from another's.
#pragma once

#include <span>

#include "core/base/status.h"
#include "core/token.h"
#include "engine/backend.h"

namespace rekindle {

// These are means over every token but the first.
struct Fidelity {
  double baseline_perplexity = 0;
  double perplexity = 0;
  double divergence = 0;      // The Kullback-Leibler divergence, in nats for each token.
  double same_top_token = 0;  // The fraction of tokens for which both have the same likeliest one.
};

// There must be at least two tokens.
StatusOr<Fidelity> MeasureFidelity(Device& device, const Network& baseline, const Network& network,
                                   std::span<const Token> tokens, int threads);

}  // namespace rekindle
