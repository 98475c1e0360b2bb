// What the cache hears of a request, to learn which prefixes come back.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "core/block_key.h"

namespace rekindle {

enum class EvictionMode : uint8_t { kLru, kAdaptive };

enum class RequestEnding : uint8_t { kStop, kToolCall, kLength, kCancelled };

// What a prompt is about. Near ones point the same way.
using PromptEmbedding = std::array<float, 64>;

// One request's use of a chain of blocks.
struct PrefixUse {
  std::vector<BlockKey> keys;  // From the start of the chain.
  int prompt_blocks = 0;       // The rest are of the answer.
  std::string tenant{};
  std::string salt{};
  std::string session{};
  RequestEnding ending = RequestEnding::kStop;
  absl::Duration took{};       // Since the request arrived.
  double block_compute_s = 1;  // To compute one of its blocks again, on average.
  std::optional<PromptEmbedding> embedding{};
};

}  // namespace rekindle
