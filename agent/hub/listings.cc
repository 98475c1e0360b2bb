#include "agent/hub/listings.h"

#include <nlohmann/json.hpp>

#include "agent/hub/names.h"

namespace rekindle::hub {

StatusOr<FileListing> ParseListing(const std::string& json) {
  FileListing listing;
  try {
    const auto description = nlohmann::json::parse(json);
    listing.commit = description.at("sha").get<std::string>();
    for (const nlohmann::json& file : description.at("siblings")) {
      listing.files.insert(file.at("rfilename").get<std::string>());
    }
  } catch (const nlohmann::json::exception&) {
    return FailedPrecondition(
        "the answer is not a list of a model's files; check HF_ENDPOINT and any proxy");
  }
  if (!IsSha1(listing.commit)) {
    return FailedPrecondition("the hub names \"{}\" as the commit, which is none", listing.commit);
  }
  return listing;
}

StatusOr<std::set<std::string>> ParseShardIndex(const std::string& json) {
  std::set<std::string> shards;
  try {
    const auto index = nlohmann::json::parse(json);
    for (const nlohmann::json& shard : index.at("weight_map")) {
      shards.insert(shard.get<std::string>());
    }
  } catch (const nlohmann::json::exception& error) {
    return InvalidArgument("the index of shards is malformed: {}", error.what());
  }
  if (shards.empty()) return InvalidArgument("the index of shards is empty");
  for (const std::string& shard : shards) {
    if (!IsFileName(shard)) {
      return InvalidArgument("the index of shards names \"{}\", which is no plain file name",
                             shard);
    }
  }
  return shards;
}

}  // namespace rekindle::hub
