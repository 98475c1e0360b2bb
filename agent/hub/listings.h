// The two JSON documents that say which files a model has.
#pragma once

#include <set>
#include <string>

#include "core/base/status.h"

namespace rekindle::hub {

struct FileListing {
  std::string commit;  // Passes IsSha1.
  std::set<std::string> files;
};

// From the hub's description of a revision.
StatusOr<FileListing> ParseListing(const std::string& json);

// The shards that a model.safetensors.index.json names. Each passes IsFileName.
StatusOr<std::set<std::string>> ParseShardIndex(const std::string& json);

}  // namespace rekindle::hub
