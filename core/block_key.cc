#include "core/block_key.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "core/base/sha256.h"

namespace rekindle {

std::string BlockKey::Hex() const {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

std::optional<BlockKey> BlockKey::FromHex(std::string_view hex) {
  BlockKey key;
  if (hex.size() != 2 * key.bytes.size() ||
      hex.find_first_not_of("0123456789abcdef") != std::string_view::npos) {
    return std::nullopt;
  }
  std::ranges::copy(absl::HexStringToBytes({hex.data(), hex.size()}), key.bytes.begin());
  return key;
}

void ExtendBlockKeys(std::string_view tenant, std::string_view salt, std::span<const Token> tokens,
                     std::vector<BlockKey>& keys, int block_tokens) {
  for (size_t block = keys.size(); block < tokens.size() / block_tokens; ++block) {
    BlockKey key = block == 0 ? BlockKey() : keys.back();
    const std::array<uint8_t, 32> digest =
        Sha256()
            .AddField(tenant)
            .AddField(salt)
            .AddField(std::as_bytes(std::span(key.bytes)))
            .AddField(std::as_bytes(tokens.subspan(block * block_tokens, block_tokens)))
            .Finish();
    std::copy_n(digest.begin(), key.bytes.size(), key.bytes.begin());
    keys.push_back(key);
  }
}

}  // namespace rekindle
