#pragma once

#include <filesystem>
#include <string>

#include "core/base/status.h"
#include "engine/models/model_config.h"
#include "engine/weights/safetensors.h"

namespace rekindle {

// Returns 64 hex digits that identify what a model computes: the content of its weights files and
// the effect of its config. They do not depend on where the files are. Call it after loading from
// `weights`. The digest describes the bytes that were loaded, and the call may fail with kAborted
// if a file no longer holds those.
//
// Hashing reads every weight again, so each file's hash is saved as a memo in `memo_folder` and
// reused until the file changes. A memo that is missing, corrupt or unwritable only costs time, and
// an empty `memo_folder` turns memos off. Processes may share the folder.
StatusOr<std::string> ModelDigest(const ModelConfig& config, const StoredWeights& weights,
                                  const std::filesystem::path& memo_folder);

}  // namespace rekindle
