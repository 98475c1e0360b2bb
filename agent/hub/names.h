// Checks the names that become part of a path in the cache. A name that passes cannot lead out of
// the cache's folder.
#pragma once

#include <string_view>

namespace rekindle::hub {

// Accepts "name" or "owner/name".
bool IsModelId(std::string_view text);

// Accepts a branch, tag or commit, such as "main" or "refs/pr/1".
bool IsRevision(std::string_view text);

// Accepts one component of a path that does not start with a dot.
bool IsFileName(std::string_view text);

// These accept hashes in lower-case hex. The hub names commits and small files by SHA-1, and large
// files by SHA-256.
bool IsSha1(std::string_view text);
bool IsSha256(std::string_view text);

}  // namespace rekindle::hub
