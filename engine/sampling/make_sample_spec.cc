#include "engine/sampling/make_sample_spec.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "engine/sampling/counter_random.h"

namespace rekindle {
namespace {

bool CountsTokens(const SamplingParams& params) {
  return params.presence_penalty != 0 || params.frequency_penalty != 0;
}

// Whether `mask` allows any token but `tokens`.
bool AllowsOthers(std::vector<uint32_t> mask, std::span<const Token> tokens, int vocab) {
  for (const Token token : tokens) mask[token / 32] &= ~(1U << (token % 32));
  if (vocab % 32 != 0) mask.back() &= (1U << (vocab % 32)) - 1;
  return std::ranges::any_of(mask, [](uint32_t word) { return word != 0; });
}

std::vector<LogitEdit> AdditiveEdits(const SamplingParams& params, std::span<const Token> generated,
                                     std::span<const Token> banned) {
  std::vector<LogitEdit> edits;
  absl::flat_hash_map<Token, size_t> places;
  const auto add = [&](Token token, float amount) {
    const auto [place, is_new] = places.try_emplace(token, edits.size());
    if (is_new) edits.push_back({.token = token});
    edits[place->second].add += amount;
  };
  if (CountsTokens(params)) {
    for (const Token token : generated) add(token, -params.frequency_penalty);
    for (LogitEdit& edit : edits) edit.add -= params.presence_penalty;
  }
  for (const auto& [token, bias] : params.logit_bias) add(token, bias);
  for (const Token token : banned) add(token, -std::numeric_limits<float>::infinity());
  return edits;
}

// This walks the whole prompt for every token, so it uses a bitmap and not a hash set.
void PenalizeRepeats(const GenerateRequest& request, std::span<const Token> generated, int vocab,
                     std::vector<LogitEdit>& edits) {
  const float penalty = request.sampling.repetition_penalty;
  std::vector<Token> distinct;
  std::vector<bool> lacks_edit(vocab);
  for (const std::span<const Token> tokens : {std::span(request.prompt), generated}) {
    for (const Token token : tokens) {
      if (!lacks_edit[token]) distinct.push_back(token);
      lacks_edit[token] = true;
    }
  }
  for (LogitEdit& edit : edits) {
    if (lacks_edit[edit.token]) edit.repetition_penalty = penalty;
    lacks_edit[edit.token] = false;
  }
  for (const Token token : distinct) {
    if (lacks_edit[token]) edits.push_back({.token = token, .repetition_penalty = penalty});
  }
}

}  // namespace

bool NeedsHistory(const GenerateRequest& request) {
  return request.constraint != nullptr || CountsTokens(request.sampling) ||
         request.sampling.repetition_penalty != 1;
}

SampleSpec MakeSampleSpec(const GenerateRequest& request, std::span<const Token> generated,
                          int generated_count, int vocab, std::vector<uint32_t> mask) {
  REKINDLE_CHECK(mask.empty() == (request.constraint == nullptr));
  REKINDLE_CHECK(!NeedsHistory(request) || std::cmp_equal(generated.size(), generated_count));
  const SamplingParams& params = request.sampling;
  SampleSpec sample;
  sample.temperature = params.temperature;
  sample.min_p = params.min_p;
  sample.top_k = params.top_k;
  sample.top_p = params.top_p;
  sample.top_logprobs = params.top_logprobs;
  // 24 bits are exact in a float, so the number never rounds up to 1.
  const uint64_t bits = CounterRandom(params.seed).At(request.prompt.size() + generated_count);
  sample.uniform = static_cast<float>(bits >> 40) * 0x1p-24F;

  sample.mask = std::move(mask);
  const bool must_go_on =
      generated_count < params.min_tokens &&
      (sample.mask.empty() || AllowsOthers(sample.mask, params.stop_tokens, vocab));
  sample.edits = AdditiveEdits(
      params, generated, must_go_on ? std::span(params.stop_tokens) : std::span<const Token>());
  if (params.repetition_penalty != 1) PenalizeRepeats(request, generated, vocab, sample.edits);
  return sample;
}

}  // namespace rekindle
