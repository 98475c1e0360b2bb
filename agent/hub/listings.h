// Parses the two JSON documents that say which files a model has.
#pragma once

#include <set>
#include <string>

#include "core/base/status.h"

namespace rekindle::hub {

struct FileListing {
  std::string commit;  // It always passes IsSha1().
  std::set<std::string> files;
};

// Parses the hub's description of a revision.
StatusOr<FileListing> ParseListing(const std::string& json);

// Returns the shards that a model.safetensors.index.json names. Each name passes IsFileName().
StatusOr<std::set<std::string>> ParseShardIndex(const std::string& json);

}  // namespace rekindle::hub
