#pragma once

#include <cstdint>

namespace rekindle {

using Token = int32_t;

// KV is allocated, keyed, cached and moved in blocks of this many tokens. Only the simulator uses
// other sizes, which it passes wherever there is a `block_tokens` parameter or field.
inline constexpr int kBlockTokens = 64;

// Returns how many blocks `tokens` tokens occupy, counting a partly filled one.
constexpr int BlocksFor(int tokens, int block_tokens = kBlockTokens) {
  return (tokens + block_tokens - 1) / block_tokens;
}

}  // namespace rekindle
