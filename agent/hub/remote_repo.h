#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "agent/hub/hub.h"
#include "agent/hub/listings.h"
#include "net/client/fetch.h"

namespace rekindle::hub {

struct RemoteFile {
  std::string commit;
  std::string name;
  // Mirrors may leave these out.
  std::string hash;  // Passes IsSha1 or IsSha256, or is empty.
  std::optional<int64_t> size_bytes;
};

// One model on the hub. Each call is one attempt, apart from waiting for the hub's rate limit;
// Unavailable means that another may succeed.
class RemoteRepo {
 public:
  RemoteRepo(std::string id, HubOptions options)
      : id_(std::move(id)), options_(std::move(options)) {}

  const HubOptions& options() const { return options_; }

  StatusOr<FileListing> List(const std::string& revision, absl::Duration stall_timeout) const;

  StatusOr<RemoteFile> Describe(const std::string& commit, const std::string& name) const;

  // The body starts at `offset_bytes` if the status is 206, and otherwise at 0.
  StatusOr<std::unique_ptr<FetchResponse>> Open(const RemoteFile& file, int64_t offset_bytes) const;

 private:
  FetchRequest Request(const std::string& path) const;
  FetchRequest FileRequest(const std::string& commit, const std::string& name) const;
  // A refusal becomes an error that says what to do about it.
  StatusOr<std::unique_ptr<FetchResponse>> Send(const FetchRequest& request) const;

  const std::string id_;
  const HubOptions options_;
};

}  // namespace rekindle::hub
