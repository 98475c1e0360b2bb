#pragma once

#include <filesystem>
#include <vector>

#include "cli/flags/flag.h"
#include "core/base/status.h"

namespace rekindle {

// Sets `flags` from a YAML map whose keys are the flags' names, with either - or _ between words.
// An error names the file and the line.
Status ApplyConfigFile(const std::filesystem::path& file, const std::vector<Flag>& flags);

}  // namespace rekindle
