// The files of --api-keys, --cluster-token-file and --metrics-token-file. An error names the file,
// and never a secret.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "frontend/server/api_keys.h"

namespace rekindle {

// A YAML map from a tenant's name to a key or a list of keys.
StatusOr<ApiKeys> ReadApiKeys(const std::filesystem::path& file);

// A token, or two while one replaces the other.
struct BearerTokens {
  std::vector<std::string> all;
  ApiKeys as_keys;  // The same tokens, as the default tenant's keys.
};

// The text has one token on each line. `source` names it in an error.
StatusOr<BearerTokens> ParseBearerTokens(std::string_view source, const std::string& text);
StatusOr<BearerTokens> ReadBearerTokens(const std::filesystem::path& file);

}  // namespace rekindle
