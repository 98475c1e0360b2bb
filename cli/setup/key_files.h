// Reads the files of --api-keys, --cluster-token-file and --metrics-token-file. An error names the
// file, and never contains a secret.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "frontend/server/api_keys.h"

namespace rekindle {

// Reads a YAML map from each tenant's name to a key or a list of keys.
StatusOr<ApiKeys> ReadApiKeys(const std::filesystem::path& file);

// The tokens of one secret. There is one, or there are two while the secret is being rotated.
struct BearerTokens {
  std::vector<std::string> all;
  ApiKeys as_keys;  // The same tokens, as the default tenant's keys.
};

// `text` has one token on each line. An error refers to it as `source`.
StatusOr<BearerTokens> ParseBearerTokens(std::string_view source, const std::string& text);
StatusOr<BearerTokens> ReadBearerTokens(const std::filesystem::path& file);

}  // namespace rekindle
