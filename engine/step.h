// One forward pass, as the scheduler plans it and a backend runs it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/generator.h"
#include "core/token.h"

namespace rekindle {

// An index into one engine's KV pool.
using BlockId = int32_t;

// logit = (logit > 0 ? logit / repetition_penalty : logit * repetition_penalty) + add.
struct LogitEdit {
  Token token = 0;
  float repetition_penalty = 1;
  float add = 0;  // Minus infinity bans the token.
};

// How to draw one token. All that depends on a request's history is worked out on the host, so
// that a device keeps no state per request. In order: edits, mask, temperature, min_p, top_k,
// top_p over what top_k kept. Tokens tied with the last one kept are kept too. The token drawn is
// the first, in order of id, at which the kept tokens' cumulative probability exceeds `uniform`.
// At temperature 0 it is the likeliest, and the lowest id among equals.
struct SampleSpec {
  std::vector<LogitEdit> edits;  // At most one per token.
  std::vector<uint32_t> mask;    // Empty, or one bit per token as TokenConstraint sets them.
  float temperature = 0;
  float min_p = 0;
  int top_k = 0;  // 0 keeps all.
  float top_p = 1;
  float uniform = 0;  // In [0, 1).
  std::optional<int> top_logprobs;
};

// Consecutive tokens of one request. They attend to each other causally and to all before them.
struct Slice {
  int position = 0;  // Of the first token; the KV of all before it is in `blocks`.
  absl::InlinedVector<Token, 1> tokens;  // Most slices have one.
  // If set, the slice has one token, not known when it was planned: the one that the previous
  // step drew at this index of its results. `tokens` then holds a placeholder.
  std::optional<int> carried_from;
  std::vector<BlockId> blocks;       // Covers positions [0, position + tokens.size()).
  std::optional<SampleSpec> sample;  // If set, draws a token from the last token's logits.
};

struct BlockCopy {
  BlockId from = 0;
  BlockId to = 0;
};

struct Step {
  std::vector<BlockCopy> copies;  // Within the device, before the pass.
  std::vector<Slice> slices;      // At least one. No two write the same block.
};

}  // namespace rekindle
