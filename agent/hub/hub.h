// Finds a model's files, downloading them into the Hugging Face cache if need be.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

struct HubOptions {
  std::string endpoint = "https://huggingface.co";
  std::string token;            // Sent to `endpoint` alone, never where it redirects to.
  std::filesystem::path cache;  // Holds the models--* folders.
  bool offline = false;

  // How long a connection may stay silent.
  absl::Duration stall_timeout = absl::Seconds(30);
  // The pause after a failure; it doubles with each failure in a row.
  absl::Duration retry_delay = absl::Seconds(1);
  // How long one request may wait for the hub's rate limit, whose windows last five minutes.
  absl::Duration rate_limit_wait = absl::Minutes(15);
};

// Says whether a model is worth downloading, given a folder with all its files but the weights.
using ModelCheck = std::function<Status(const std::filesystem::path& folder)>;

// Reads the variables that huggingface_hub reads; docs/downloads.md lists them.
StatusOr<HubOptions> HubOptionsFromEnvironment();

// The folder that holds `model`: itself if it is a folder, and otherwise the cached snapshot of
// that hub id at `revision` (a branch, tag or commit). Blocks while it downloads, and shows
// progress on standard error. Other threads and processes may share the cache. The process may be
// killed at any time: the next call resumes. If weights have to be fetched, `check` runs first,
// and its error ends the download.
StatusOr<std::filesystem::path> ResolveModel(const std::string& model, const std::string& revision,
                                             const HubOptions& options,
                                             const ModelCheck& check = {});

// The same, with options from the environment, which a folder does not need.
StatusOr<std::filesystem::path> ResolveModel(const std::string& model, const std::string& revision,
                                             const ModelCheck& check = {});

struct ModelRevision {
  std::string commit;
  int64_t size_bytes = 0;  // Of the files that a download fetches, as far as the hub tells.
};

// What ResolveModel() would give for a hub id now. It fetches all the files but the weights.
StatusOr<ModelRevision> DescribeRevision(const std::string& id, const std::string& revision,
                                         const HubOptions& options);

}  // namespace rekindle
