// What this process may use of the machine. In a container that is less than the machine has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "core/base/status.h"

namespace rekindle {

// Threads that can run at once, given the affinity mask and the CPU quota. At least 1.
int UsableCores();

// The machine's memory, or the cgroup's limit if that is lower.
int64_t UsableMemoryBytes();

// Raises the soft limit on open files, often 1,024, to the hard one. Returns the limit in force.
size_t RaiseOpenFileLimit();

// Nothing means no limit.
struct CgroupLimits {
  std::optional<double> cores;
  std::optional<int64_t> memory_bytes;
};

// The tightest limits on this process's cgroups (v1 or v2) and their ancestors. `root` is the
// folder that holds proc/ and sys/.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root);

// Nothing if the variable is unset or empty.
std::optional<std::string> EnvironmentVariable(const char* name);

// `path` with a leading "~/" replaced by HOME, for where no shell has done so.
std::filesystem::path ExpandHome(const std::string& path);

// XDG_CACHE_HOME, or ~/.cache. It may not exist yet.
StatusOr<std::filesystem::path> UserCacheFolder();

}  // namespace rekindle
