#include "bench/micro/kv_types/fidelity.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/check/blocking.h"

namespace rekindle {
namespace {

constexpr int kStepTokens = 192;

// Turns logits into log-probabilities, and returns the likeliest token.
ptrdiff_t Normalize(std::span<float> row) {
  const auto top = std::ranges::max_element(row);
  double total = 0;
  for (const float logit : row) total += std::exp(logit - *top);
  const auto shift = static_cast<float>(*top + std::log(total));
  for (float& logit : row) logit -= shift;
  return top - row.begin();
}

}  // namespace

// Only a slice's last token has logits, so each token gets a slice of its own. That is sound
// because a step writes all of its KV before it computes attention, so each slice sees the slices
// before it.
StatusOr<std::vector<float>> LogitsOf(Backend& backend, std::span<const Token> tokens, int begin,
                                      int end) {
  RETURN_IF_ERROR(RunAndWait(backend, StepOfEachToken(tokens, begin, end)).status());
  return backend.ReadLogits();
}

StatusOr<Fidelity> MeasureFidelity(Device& device, const Model& baseline, const Model& model,
                                   std::span<const Token> tokens, int threads) {
  const int count = static_cast<int>(tokens.size()) - 1;
  const size_t vocab = model.program.vocab;
  const BackendLimits limits = {BlocksFor(count), kStepTokens, kStepTokens, count, threads};
  ASSIGN_OR_RETURN(const auto baseline_backend, device.NewBackend(baseline, limits));
  ASSIGN_OR_RETURN(const auto backend, device.NewBackend(model, limits));
  Fidelity sums;
  for (int begin = 0; begin < count; begin += kStepTokens) {
    const int end = std::min(count, begin + kStepTokens);
    ASSIGN_OR_RETURN(std::vector<float> wanted, LogitsOf(*baseline_backend, tokens, begin, end));
    ASSIGN_OR_RETURN(std::vector<float> got, LogitsOf(*backend, tokens, begin, end));
    for (int row = 0; row < end - begin; ++row) {
      const std::span<float> p = std::span(wanted).subspan(row * vocab, vocab);
      const std::span<float> q = std::span(got).subspan(row * vocab, vocab);
      sums.same_top_token += Normalize(p) == Normalize(q) ? 1 : 0;
      sums.baseline_perplexity -= p[tokens[begin + row + 1]];
      sums.perplexity -= q[tokens[begin + row + 1]];
      for (size_t i = 0; i < vocab; ++i) sums.divergence += std::exp(p[i]) * (p[i] - q[i]);
    }
  }
  return Fidelity{std::exp(sums.baseline_perplexity / count), std::exp(sums.perplexity / count),
                  sums.divergence / count, sums.same_top_token / count};
}

}  // namespace rekindle
