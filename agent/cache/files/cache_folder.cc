#include "agent/cache/files/cache_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>
#include <system_error>

#include "agent/cache/files/block_io.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

constexpr size_t kKeyDigits = 32;
constexpr size_t kShardDigits = 2;
constexpr std::string_view kBlockSuffix = ".kv";
constexpr std::string_view kUniquePart = ".XXXXXX";
// Each agent knows the volume's clock to within about two seconds.
constexpr absl::Duration kClockSlack = absl::Seconds(5);

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// This accepts any format version, so that another release's files count against the quota too.
bool IsNamespaceName(std::string_view name) {
  const size_t dash = name.find_first_not_of("0123456789", 2);
  return name.starts_with("kv") && dash != std::string::npos && dash > 2 && name[dash] == '-' &&
         IsHex(name.substr(dash + 1), kKeyDigits);
}

bool IsPartialSuffix(std::string_view suffix) {
  return suffix.size() == kUniquePart.size() + kPartialSuffix.size() && suffix.starts_with('.') &&
         suffix.ends_with(kPartialSuffix);
}

// Returns the names of a folder's entries of one type. A symbolic link is neither a file nor a
// folder here.
std::vector<std::string> Names(const fs::path& folder, fs::file_type type, Status& status) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code gone;
    const bool matches =
        type == fs::file_type::directory ? entry->is_directory(gone) : entry->is_regular_file(gone);
    if (matches && !entry->is_symlink(gone)) names.push_back(entry->path().filename());
  }
  if (error && !IsGone(error.value())) status.Update(ErrnoError(error.value(), folder.native()));
  return names;
}

}  // namespace

fs::path BlockPath(const fs::path& namespace_folder, const BlockKey& key) {
  const std::string hex = key.Hex();
  return namespace_folder / hex.substr(0, kShardDigits) / (hex + std::string(kBlockSuffix));
}

std::string PartialPathPattern(fs::path block_path) {
  return block_path.replace_extension(kUniquePart).native() + std::string(kPartialSuffix);
}

std::optional<StoredFile> DescribeFile(const fs::path& path, const BlockKey& key) {
  const std::optional<FileUse> use = CachedUse(path);
  if (!use) return std::nullopt;
  return StoredFile{key, 0, use->size_bytes, use->used};
}

std::optional<FileUse> UseOf(const struct stat& info) {
  if (!S_ISREG(info.st_mode)) return std::nullopt;
  return FileUse{info.st_size, absl::TimeFromTimespec(info.st_mtim),
                 absl::TimeFromTimespec(info.st_atim)};
}

std::optional<FileUse> CachedUse(const fs::path& path) {
  struct stat info {};
  return lstat(path.c_str(), &info) == 0 ? UseOf(info) : std::nullopt;
}

std::optional<FileUse> FreshUse(const fs::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat info {};
  return file.get() >= 0 && fstat(file.get(), &info) == 0 ? UseOf(info) : std::nullopt;
}

// Recording a use also sets the file's status change time, so the real use came no later than that.
// The fraction of a second is kept, because it orders the blocks of a chain.
absl::Time CorrectFutureTime(const fs::path& path, absl::Time used, absl::Time now) {
  struct stat info {};
  if (used <= now + kClockSlack || lstat(path.c_str(), &info) != 0) return used;
  timespec time = absl::ToTimespec(used);
  time.tv_sec = std::min<int64_t>(info.st_ctim.tv_sec, absl::ToUnixSeconds(now)) - 1;
  const std::array times = {time, time};
  utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  return absl::TimeFromTimespec(time);
}

std::vector<std::string> NamespaceNames(const fs::path& root, Status& status) {
  std::vector<std::string> names = Names(root, fs::file_type::directory, status);
  std::erase_if(names, [](const std::string& name) { return !IsNamespaceName(name); });
  std::ranges::sort(names);
  return names;
}

std::vector<FolderEntry> ListShard(const fs::path& shard_folder, Status& status) {
  const std::string shard = shard_folder.filename();
  std::vector<FolderEntry> entries;
  for (const std::string& name : Names(shard_folder, fs::file_type::regular, status)) {
    const std::optional<BlockKey> key = BlockKey::FromHex(name.substr(0, kKeyDigits));
    if (!key || !name.starts_with(shard)) continue;
    const std::string_view suffix = std::string_view(name).substr(kKeyDigits);
    if (suffix != kBlockSuffix && !IsPartialSuffix(suffix)) continue;
    entries.push_back({shard_folder / name, {.key = *key}, suffix != kBlockSuffix});
  }
  return entries;
}

std::vector<std::string> ShardNames(const fs::path& namespace_folder, Status& status) {
  std::vector<std::string> names = Names(namespace_folder, fs::file_type::directory, status);
  std::erase_if(names, [](const std::string& name) { return !IsHex(name, kShardDigits); });
  return names;
}

bool WalkNamespace(const fs::path& folder, absl::FunctionRef<bool(const FolderEntry&)> visit,
                   Status& status) {
  for (const std::string& shard : ShardNames(folder, status)) {
    for (FolderEntry& entry : ListShard(folder / shard, status)) {
      const std::optional<StoredFile> file = DescribeFile(entry.path, entry.file.key);
      if (file && !visit({std::move(entry.path), *file, entry.partial})) return false;
    }
  }
  return true;
}

}  // namespace rekindle
