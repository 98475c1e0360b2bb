// How far one network's predictions of a text are from another's.
#pragma once

#include <span>

#include "core/base/status.h"
#include "core/token.h"
#include "engine/backend.h"

namespace rekindle {

// Over every token but the first.
struct Fidelity {
  double baseline_perplexity = 0;
  double perplexity = 0;
  double divergence = 0;      // Kullback-Leibler, in nats a token.
  double same_top_token = 0;  // A share.
};

// `tokens` are at least two.
StatusOr<Fidelity> MeasureFidelity(Device& device, const Network& baseline, const Network& network,
                                   std::span<const Token> tokens, int threads);

}  // namespace rekindle
