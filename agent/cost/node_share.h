#pragma once

#include <filesystem>

namespace rekindle {

// The part of its node that an agent pays for, as `file` gives it now: a number above 0 and up to
// 1. If there is no file, or it holds anything else, the agent pays for the whole node.
double ReadNodeShare(const std::filesystem::path& file);

}  // namespace rekindle
