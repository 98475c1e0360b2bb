// One forward pass, as the scheduler plans it and a backend runs it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/generator.h"
#include "core/token.h"

namespace rekindle {

// An index into one engine's pool of pages; see core/cache_shape.h.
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
// an answer. They attend causally to each other and to the request's earlier tokens.
struct Slice {
  int position = 0;  // The first token's position. The pages below hold what came before it.
  absl::InlinedVector<Token, 1> tokens;  // Most slices have one token.
  // If set, the slice has one token that was not yet known when the step was planned. It is the
  // token at this index of the previous step's results, and `tokens` holds a placeholder.
  std::optional<int> carried_from;
  // The full group's page for each block of positions [0, position + tokens.size()). This and the
  // next three are empty if the model lacks their group.
  std::vector<BlockId> blocks;
  // The window group's pages as [block][CacheShape::window_pages], for the blocks from
  // CacheShape::FirstWindowBlock(position) up to that of the last token.
  std::vector<BlockId> window_pages{};
  // The pages of the state before the first token, and those that receive the state after the last.
  // The first list is empty at position 0. Otherwise the two are equal, or have no page in common
  // and the first is only read. So neither taking a snapshot nor resuming from one needs a copy.
  std::vector<BlockId> state_from{};
  std::vector<BlockId> state_to{};
  std::optional<SampleSpec> sample;  // If set, a token is sampled from the last token's logits.
};

struct BlockCopy {
  BlockId from = 0;
  BlockId to = 0;
};

struct Step {
  std::vector<BlockCopy> copies;  // These are made within the device, before the forward pass.
  std::vector<Slice> slices;      // There is at least one, and no two write the same page.
};

}  // namespace rekindle
