#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace rekindle {

// The file's bytes. An error names the path.
StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// The same for a model's JSON or template. Refuses UTF-16 and Git LFS pointers, which a parser
// would misread or blame on syntax.
StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

// Replaces the file's bytes. An error names the path.
Status SaveFile(const std::filesystem::path& path, std::string_view bytes);
// For finding out before long work, not after it.
Status CheckWritable(const std::filesystem::path& path);

// A dangling link counts, so that reading it reports the broken download.
bool ExistsOrIsSymlink(const std::filesystem::path& path);

// An error if a file that begins with `start` is only what `git clone` leaves without Git LFS.
Status RefuseLfsPointer(const std::filesystem::path& path, std::string_view start);

}  // namespace rekindle
