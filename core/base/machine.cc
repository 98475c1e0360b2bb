#include "core/base/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/file.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

Words ReadLines(const fs::path& file) {
  return absl::StrSplit(ReadFile(file).value_or(""), '\n', absl::SkipEmpty());
}

bool ListHas(const std::string& comma_separated, const std::string& item) {
  return ("," + comma_separated + ",").find("," + item + ",") != std::string::npos;
}

// Returns nothing if the file is missing or says that there is no limit, which is "max" in cgroups
// v2 and -1 in v1.
std::optional<int64_t> ReadLimit(const fs::path& file, size_t word = 0) {
  const Words words = absl::StrSplit(ReadFile(file).value_or(""), ' ');
  int64_t value = 0;
  if (word >= words.size() || !absl::SimpleAtoi(words[word], &value) || value <= 0) return {};
  return value;
}

std::optional<double> Ratio(std::optional<int64_t> quota, std::optional<int64_t> period) {
  if (!quota || !period) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

template <typename T>
void Tighten(std::optional<T>& limit, const std::optional<T>& other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

// Returns the folders of this process's cgroup and of its visible ancestors, in the v1 hierarchy of
// `controller`, or in the v2 hierarchy if `controller` is empty.
std::vector<fs::path> CgroupFolders(const fs::path& root, const std::string& controller) {
  fs::path group;
  for (const std::string& line : ReadLines(root / "proc/self/cgroup")) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));  // id:controllers:path
    if (fields.size() == 3 && ListHas(fields[1], controller)) group = fields[2];
  }
  std::vector<fs::path> folders;
  for (const std::string& line : ReadLines(root / "proc/self/mountinfo")) {
    // id parent device subtree mount-point options [tag...] - type source type-options
    const Words fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (controller.empty() ? type != "cgroup2"
                           : type != "cgroup" || !ListHas(fields.back(), controller)) {
      continue;
    }
    const fs::path below_mount = group.lexically_relative(fields[3]);
    if (below_mount.empty() || *below_mount.begin() == "..") continue;
    folders.push_back(root / fs::path(fields[4]).relative_path());
    for (const fs::path& part : below_mount) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  CgroupLimits limits;
  for (const fs::path& folder : CgroupFolders(root, "")) {
    Tighten(limits.cores, Ratio(ReadLimit(folder / "cpu.max"), ReadLimit(folder / "cpu.max", 1)));
    Tighten(limits.memory_bytes, ReadLimit(folder / "memory.max"));
    Tighten(limits.memory_bytes, ReadLimit(folder / "memory.high"));
  }
  for (const fs::path& folder : CgroupFolders(root, "cpu")) {
    Tighten(limits.cores,
            Ratio(ReadLimit(folder / "cpu.cfs_quota_us"), ReadLimit(folder / "cpu.cfs_period_us")));
  }
  // v1 spells "no limit" as the last whole page below 2^63.
  constexpr int64_t kUnlimitedFromBytes = int64_t{1} << 62;
  for (const fs::path& folder : CgroupFolders(root, "memory")) {
    const std::optional<int64_t> limit = ReadLimit(folder / "memory.limit_in_bytes");
    if (limit < kUnlimitedFromBytes) Tighten(limits.memory_bytes, limit);
  }
  return limits;
}

int UsableCores() {
  // One set has 1,024 bits; the kernel supports up to 8,192 CPUs.
  std::vector<cpu_set_t> mask(8);
  const size_t mask_bytes = mask.size() * sizeof(cpu_set_t);
  REKINDLE_CHECK(sched_getaffinity(0, mask_bytes, mask.data()) == 0);
  const auto allowed = static_cast<double>(CPU_COUNT_S(mask_bytes, mask.data()));
  // The quota is rounded down, because threads that wait for each other all stall when it throttles
  // one of them.
  const double quota = ReadCgroupLimits("/").cores.value_or(allowed);
  return std::max(1, static_cast<int>(std::min(allowed, quota)));
}

int64_t UsableMemoryBytes() {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(physical, ReadCgroupLimits("/").memory_bytes.value_or(physical));
}

size_t RaiseOpenFileLimit() {
  rlimit limit{};
  REKINDLE_CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  const rlimit raised = {.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

std::optional<std::string> EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path ExpandHome(const std::string& path) {
  const std::optional<std::string> home = EnvironmentVariable("HOME");
  return home && (path == "~" || path.starts_with("~/")) ? *home + path.substr(1) : path;
}

StatusOr<fs::path> UserCacheFolder() {
  if (const auto cache = EnvironmentVariable("XDG_CACHE_HOME")) return fs::path(*cache);
  if (const auto home = EnvironmentVariable("HOME")) return fs::path(*home) / ".cache";
  return FailedPrecondition("there is no cache folder: set HOME or XDG_CACHE_HOME");
}

}  // namespace rekindle
