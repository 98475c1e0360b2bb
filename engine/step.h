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

// How to sample one token. Everything that depends on a request's history is worked out on the
// host, so that a device keeps no state for a request.
//
// The settings apply in this order: edits, mask, temperature, min_p, top_k, and top_p over what
// top_k kept. Tokens that tie with the last one kept are kept too. The result is the first token,
// in order of id, at which the cumulative probability of the kept tokens exceeds `uniform`. At
// temperature 0 it is the likeliest token, and the lowest id among equals.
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

// The consecutive tokens of one request that a step computes: a chunk of a prompt, or one token of
// an answer. They attend causally to each other and to all of the request's earlier tokens.
struct Slice {
  int position = 0;  // The first token's position. The KV of all earlier tokens is in `blocks`.
  absl::InlinedVector<Token, 1> tokens;  // Most slices have one token.
  // If set, the slice has one token that was not yet known when the step was planned. It is the
  // token at this index of the previous step's results, and `tokens` holds a placeholder.
  std::optional<int> carried_from;
  std::vector<BlockId> blocks;       // The block table for positions [0, position + tokens.size()).
  std::optional<SampleSpec> sample;  // If set, a token is sampled from the last token's logits.
};

struct BlockCopy {
  BlockId from = 0;
  BlockId to = 0;
};

struct Step {
  std::vector<BlockCopy> copies;  // These are made within the device, before the forward pass.
  std::vector<Slice> slices;      // There is at least one, and no two write the same block.
};

}  // namespace rekindle
