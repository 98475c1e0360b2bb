#include "agent/cache/cache_options.h"

#include <algorithm>
#include <limits>
#include <string_view>

#include "core/base/log.h"
#include "core/base/status.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

// Without a host tier, each disk or each engine gets this many slots, whichever gives more. Half of
// them keep a disk busy while an engine empties the other half.
constexpr int kStagingSlots = 16;
// With a shared volume, there are this many further slots. CacheLimits::remote_slots() is an eighth
// of all slots, so these let four reads and four writes of the volume run at once.
constexpr int kSharedStagingSlots = 32;

}  // namespace

BlockNamespace NamespaceOf(const CacheOptions& options) {
  return {options.model_digest, options.kv_format, options.block_bytes};
}

std::vector<std::filesystem::path> DistinctFolders(const CacheOptions& options) {
  std::vector<std::filesystem::path> folders;
  for (const std::filesystem::path& named : options.nvme_dirs) {
    const std::filesystem::path folder = (named / "").lexically_normal().parent_path();
    if (std::ranges::count(folders, folder) == 0) folders.push_back(folder);
  }
  return folders;
}

CacheLimits LimitsOf(const CacheOptions& options) {
  REKINDLE_CHECK(options.block_bytes > 0);
  CacheLimits limits;
  limits.block_bytes = options.block_bytes;
  limits.block_tokens = options.block_tokens;
  limits.shape = options.shape;
  limits.file_bytes = BlockFileBytes(options.block_bytes);
  limits.deadline = options.deadline;
  limits.max_write_wait = options.deadline / 5;
  limits.remote_timeout = options.deadline * 2 / 5;
  limits.probe_timeout = options.deadline / 10;
  limits.max_age = options.max_age;
  limits.eviction = options.eviction;

  const int folders = static_cast<int>(DistinctFolders(options).size());
  if (folders > 0 && options.nvme_bytes / folders >= limits.file_bytes) {
    limits.disks = folders;
    limits.disk_quota_bytes = options.nvme_bytes / folders;
  }

  if (!options.shared_dir.empty() && options.shared_bytes >= limits.file_bytes) {
    limits.shared_quota_bytes = options.shared_bytes;
  }

  const int64_t slot_bytes = PaddedBytes(options.block_bytes);
  limits.host_tier = options.host_bytes >= slot_bytes;
  int64_t staging =
      limits.disks == 0 ? 0 : int64_t{kStagingSlots} * std::max(limits.disks, options.engines);
  if (limits.shared_quota_bytes > 0) staging += kSharedStagingSlots;
  limits.slots = static_cast<int>(
      std::min<int64_t>(limits.host_tier ? options.host_bytes / slot_bytes : staging,
                        std::numeric_limits<int>::max()));
  limits.peers = limits.slots > 0;
  return limits;
}

void WarnOfTiersTooSmall(const CacheOptions& options, const CacheLimits& limits) {
  if (options.host_bytes > 0 && !limits.host_tier) {
    LogWarning("the host cache is off: {} is less than one block, {}",
               FormatSize(options.host_bytes), FormatSize(PaddedBytes(limits.block_bytes)));
  }
  if (options.nvme_bytes > 0 && !options.nvme_dirs.empty() && limits.disks == 0) {
    LogWarning("the NVMe cache is off: {} is less than one block, {}, for each folder",
               FormatSize(options.nvme_bytes), FormatSize(limits.file_bytes));
  }
  if (options.shared_bytes > 0 && !options.shared_dir.empty() && limits.shared_quota_bytes == 0) {
    LogWarning("the shared cache is off: {} is less than one block, {}",
               FormatSize(options.shared_bytes), FormatSize(limits.file_bytes));
  }
  const auto check_checkpoint = [&](std::string_view tier, int64_t bytes, int64_t page_bytes) {
    const int64_t checkpoint_bytes = limits.checkpoint_pages() * page_bytes;
    if (bytes == 0 || bytes >= checkpoint_bytes) return;
    LogWarning("the {} cache is too small for this model: {} is less than one checkpoint, {}", tier,
               FormatSize(bytes), FormatSize(checkpoint_bytes));
  };
  check_checkpoint("host", limits.host_tier ? options.host_bytes : 0,
                   PaddedBytes(limits.block_bytes));
  check_checkpoint("NVMe", limits.disks * limits.disk_quota_bytes, limits.file_bytes);
  check_checkpoint("shared", limits.shared_quota_bytes, limits.file_bytes);
}

}  // namespace rekindle
