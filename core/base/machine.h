// Finds what this process may use of the machine, which in a container is less than the machine
// has, and reads its environment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "core/base/status.h"

namespace rekindle {

// Returns how many threads can run at once, given the affinity mask and the CPU quota. The result
// is at least 1.
int UsableCores();

// Returns the size of the machine's memory, or the cgroup's limit if that is lower.
int64_t UsableMemoryBytes();

// Raises the soft limit on open files, often 1,024, to the hard one. Returns the limit in force.
size_t RaiseOpenFileLimit();

// An empty field means that there is no limit.
struct CgroupLimits {
  std::optional<double> cores;
  std::optional<int64_t> memory_bytes;
};

// Returns the tightest limits on this process's cgroups (v1 or v2) and their ancestors. `root` is
// the folder that holds proc/ and sys/.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root);

// Returns nothing if the variable is unset or empty.
std::optional<std::string> EnvironmentVariable(const char* name);

// Replaces a leading "~/" by HOME. Use it for paths that have not passed through a shell.
std::filesystem::path ExpandHome(const std::string& path);

// Returns XDG_CACHE_HOME, or else ~/.cache. The folder may not exist yet.
StatusOr<std::filesystem::path> UserCacheFolder();

}  // namespace rekindle
