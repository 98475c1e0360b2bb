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
  std::string token;  // The token is sent only to `endpoint`, never to a host that it redirects to.
  std::filesystem::path cache;  // The folder that holds the models--* folders.
  bool offline = false;

  // How long a connection may stay silent.
  absl::Duration stall_timeout = absl::Seconds(30);
  // The pause after a failure; it doubles with each failure in a row.
  absl::Duration retry_delay = absl::Seconds(1);
  // How long one request may wait for the hub's rate limit, whose windows last five minutes.
  absl::Duration rate_limit_wait = absl::Minutes(15);
};

// Decides whether a model is worth downloading. It is given a folder that has all of the model's
// files except the weights.
using ModelCheck = std::function<Status(const std::filesystem::path& folder)>;

// Reads the same environment variables as huggingface_hub, such as HF_HOME and HF_TOKEN.
StatusOr<HubOptions> HubOptionsFromEnvironment();

// Returns the folder that holds `model`. That is `model` itself if it is a folder, and otherwise
// the cached snapshot of that hub id at `revision` (a branch, tag or commit). It blocks while it
// downloads, and shows progress on standard error. Other threads and processes may share the cache.
// The process may be killed at any time, and the next call resumes. If weights have to be fetched,
// `check` runs first, and an error from it ends the download.
StatusOr<std::filesystem::path> ResolveModel(const std::string& model, const std::string& revision,
                                             const HubOptions& options,
                                             const ModelCheck& check = {});

// Does the same with options from the environment. It does not read them if `model` is a folder.
StatusOr<std::filesystem::path> ResolveModel(const std::string& model, const std::string& revision,
                                             const ModelCheck& check = {});

// Returns the same folder as ResolveModel(), but fetches only config.json and the files that add to
// it. Like ResolveModel(), it fails with kUnimplemented if the hub's copy lacks a file that serving
// needs.
StatusOr<std::filesystem::path> ResolveConfig(const std::string& model,
                                              const std::string& revision);

struct ModelRevision {
  std::string commit;
  // The size of the files that a download fetches, as far as the hub gives it.
  int64_t size_bytes = 0;
};

// Describes the revision that ResolveModel() would now give for a hub id. It fetches all the files
// except the weights.
StatusOr<ModelRevision> DescribeRevision(const std::string& id, const std::string& revision,
                                         const HubOptions& options);

}  // namespace rekindle
