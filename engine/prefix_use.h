// What an engine tells the cache about a request that has ended, so that the cache can learn which
// prefixes come back.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "core/block_key.h"

namespace rekindle {

// How a tier chooses the block to evict: the least recently used, or the one that a ReuseModel
// expects to be worth least.
enum class EvictionMode : uint8_t { kLru, kAdaptive };

enum class RequestEnding : uint8_t { kStop, kToolCall, kLength, kCancelled };

// A vector that summarises what a prompt is about. Similar prompts have a small angle between
// theirs.
using PromptEmbedding = std::array<float, 64>;

// One request's use of a chain, which is the sequence of full blocks of its prompt and its answer.
struct PrefixUse {
  std::vector<BlockKey> keys;  // The whole chain, from its first block.
  int prompt_blocks = 0;       // The blocks after these hold tokens of the answer.
  std::string tenant{};
  std::string salt{};
  std::string session{};
  RequestEnding ending = RequestEnding::kStop;
  absl::Duration took{};       // From the request's arrival to its end.
  double block_compute_s = 1;  // The mean time to compute one of its blocks again.
  std::optional<PromptEmbedding> embedding{};
  // The resume points, ascending, whose checkpoints are worth keeping; see ChainPages(). It is
  // empty for a model with only the full group.
  std::vector<int> checkpoints{};
};

}  // namespace rekindle
