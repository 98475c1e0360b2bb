#pragma once

#include <filesystem>

namespace rekindle {

// Reads from `file` the share of its node that an agent pays for: a number above 0 and up to 1. If
// there is no file, or it holds anything else, the agent pays for the whole node.
double ReadNodeShare(const std::filesystem::path& file);

}  // namespace rekindle
