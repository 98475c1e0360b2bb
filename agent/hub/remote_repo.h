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
  // A mirror of the hub may leave out the hash and the size.
  std::string hash;  // It is empty, or passes IsSha1() or IsSha256().
  std::optional<int64_t> size_bytes;
};

// Makes the HTTP requests about one model on the hub. Each call blocks and makes one attempt,
// except that it waits out the hub's rate limit. An Unavailable error means that another attempt
// may succeed. Thread-safe.
class RemoteRepo {
 public:
  RemoteRepo(std::string id, HubOptions options)
      : id_(std::move(id)), options_(std::move(options)) {}

  const HubOptions& options() const { return options_; }

  StatusOr<FileListing> List(const std::string& revision, absl::Duration stall_timeout) const;

  StatusOr<RemoteFile> Describe(const std::string& commit, const std::string& name) const;

  // Starts downloading a file. The body starts at `offset_bytes` if the status is 206, and
  // otherwise at the start of the file.
  StatusOr<std::unique_ptr<FetchResponse>> Open(const RemoteFile& file, int64_t offset_bytes) const;

 private:
  FetchRequest Request(const std::string& path) const;
  FetchRequest FileRequest(const std::string& commit, const std::string& name) const;
  // Sends a request, and turns a refusal into an error that tells the user what to do about it.
  StatusOr<std::unique_ptr<FetchResponse>> Send(const FetchRequest& request) const;

  const std::string id_;
  const HubOptions options_;
};

}  // namespace rekindle::hub
