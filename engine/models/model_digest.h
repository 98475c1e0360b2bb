#pragma once

#include <filesystem>
#include <string>

#include "core/base/status.h"
#include "engine/models/model_config.h"
#include "engine/weights/safetensors.h"

namespace rekindle {

// 64 hex digits that name what a model computes: the content of its weights files and the effect
// of its config. They do not depend on where the files are. Call it after loading from `weights`:
// the digest is of the bytes that were loaded, and if a file no longer holds those, the call may
// fail with kAborted.
//
// Hashing reads every weight again, so each file's hash is remembered in `memo_folder` until the
// file changes. A memo that is missing, corrupt or unwritable costs time only, and an empty
// `memo_folder` keeps none. Processes may share the folder.
StatusOr<std::string> ModelDigest(const ModelConfig& config, const StoredWeights& weights,
                                  const std::filesystem::path& memo_folder);

}  // namespace rekindle
