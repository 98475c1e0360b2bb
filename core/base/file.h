// Reads and writes whole files. Every error names the path.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace rekindle {

StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Reads a text file, such as a model's JSON or template. Refuses UTF-16 and Git LFS pointers, which
// a parser would misread or report as a syntax error.
StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

// Creates or overwrites the file.
Status SaveFile(const std::filesystem::path& path, std::string_view bytes);
// Fails if SaveFile() would not be allowed to write `path`. Call it before long work whose result
// goes there.
Status CheckWritable(const std::filesystem::path& path);

// A dangling link counts as existing, so that the caller tries to read it and reports the broken
// download.
bool ExistsOrIsSymlink(const std::filesystem::path& path);

// Fails if `start`, the first bytes of the file, is the pointer that `git clone` leaves in place of
// a large file when Git LFS is not installed.
Status RefuseLfsPointer(const std::filesystem::path& path, std::string_view start);

}  // namespace rekindle
