#pragma once

#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/token.h"

namespace rekindle {

// Identifies the KV of a full block. That KV depends on every earlier token, so the key does too.
// The key is the first 128 bits of SHA-256 over four length-prefixed fields: the tenant, the salt,
// the previous block's key (zero for the first block) and the block's tokens.
struct BlockKey {
  std::array<uint8_t, 16> bytes{};

  std::string Hex() const;
  // Accepts only what Hex() returns: 32 hexadecimal digits in lower case.
  static std::optional<BlockKey> FromHex(std::string_view hex);

  // Returns the first half of the key. That is enough wherever a rare collision costs only time and
  // cannot change an answer.
  uint64_t Short() const { return std::bit_cast<std::array<uint64_t, 2>>(bytes)[0]; }

  // The default comparison would be a library call, on every probe of every hash table.
  friend bool operator==(const BlockKey& a, const BlockKey& b) {
    return std::memcmp(a.bytes.data(), b.bytes.data(), sizeof a.bytes) == 0;
  }
  friend auto operator<=>(const BlockKey&, const BlockKey&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const BlockKey& key) {
    return H::combine(std::move(state), key.Short());
  }
};

// Makes `keys` hold one key for each full block of `tokens`. The keys that it already holds are
// kept, so they must be those of the first blocks.
void ExtendBlockKeys(std::string_view tenant, std::string_view salt, std::span<const Token> tokens,
                     std::vector<BlockKey>& keys, int block_tokens = kBlockTokens);

}  // namespace rekindle
