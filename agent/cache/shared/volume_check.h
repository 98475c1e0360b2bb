#pragma once

#include <filesystem>

#include "core/base/status.h"

namespace rekindle {

// Tries, in `folder`, the operations that the shared cache needs. Fails with Unimplemented, naming
// the operation, if the file system cannot rename or remove a file. Any other error leaves the
// question open. It logs a warning if files' times cannot be set, which only makes eviction worse.
//
// It blocks. Several agents may call it at once. It leaves nothing behind, except at most two empty
// files on a volume that can rename files but cannot remove them.
Status CheckVolume(const std::filesystem::path& folder);

}  // namespace rekindle
