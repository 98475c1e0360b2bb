#include "agent/cache/files/folder_maintenance.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "agent/cache/files/cache_folder.h"
#include "agent/cache/files/file_store.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

// Writers to a shared volume hold no lock, so a partial file there counts as abandoned at this age.
constexpr absl::Duration kSharedPartialLifetime = absl::Minutes(1);

// Fills `names` with the namespaces' names, and then calls `visit` for every file, with the index
// of its namespace. Returns the first error of the listing or of `visit`, except NotFound.
Status WalkFolder(const fs::path& root, std::vector<std::string>& names,
                  absl::FunctionRef<Status(int, const FolderEntry&)> visit) {
  Status status;
  names = NamespaceNames(root, status);
  for (int space = 0; space < std::ssize(names); ++space) {
    const auto visit_one = [&](const FolderEntry& entry) {
      if (const Status done = visit(space, entry); !absl::IsNotFound(done)) status.Update(done);
      return true;
    };
    WalkNamespace(root / names[space], visit_one, status);
  }
  return status;
}

// Fails with DataLoss if a server would not accept the file.
Status CheckFile(const fs::path& root, const std::string& space_name, const FolderEntry& entry) {
  ASSIGN_OR_RETURN(const BlockHeader header, ReadBlockHeader(entry.path));
  const int64_t block_bytes = header.space.block_bytes;
  if (header.space.FolderName() != space_name) {
    return DataLoss("{}: it belongs in another namespace", entry.path.native());
  }
  if (block_bytes < 0 || block_bytes > entry.file.size_bytes) {
    return DataLoss("{}: it has {} bytes, too few for its block of {}", entry.path.native(),
                    entry.file.size_bytes, block_bytes);
  }
  std::vector<DiskPage> pages(PaddedBytes(block_bytes) / kDiskPageBytes);
  return FileStore(root, header.space)
      .Read(entry.file.key, std::as_writable_bytes(std::span(pages)).first(block_bytes));
}

Status Remove(const fs::path& path, int64_t size_bytes, FileTotal& removed) {
  if (unlink(path.c_str()) != 0)
    return IsGone(errno) ? OkStatus() : ErrnoError(errno, path.native());
  removed.Add(size_bytes);
  return OkStatus();
}

}  // namespace

Status SummarizeFolder(const fs::path& root, std::vector<NamespaceSummary>& result) {
  std::vector<std::string> names;
  return WalkFolder(root, names, [&](int space, const FolderEntry& entry) {
    if (result.empty() || result.back().name != names[space]) {
      result.emplace_back().name = names[space];
    }
    NamespaceSummary& summary = result.back();
    (entry.partial ? summary.partial : summary.blocks).Add(entry.file.size_bytes);
    if (entry.partial) return OkStatus();
    summary.oldest_use = std::min(summary.oldest_use, entry.file.used);
    summary.newest_use = std::max(summary.newest_use, entry.file.used);
    if (summary.space || !IsOfThisVersion(summary.name)) return OkStatus();
    const StatusOr<BlockHeader> header = ReadBlockHeader(entry.path);
    if (header.ok() && header->space.FolderName() == summary.name) summary.space = header->space;
    return absl::IsDataLoss(header.status()) ? OkStatus() : header.status();
  });
}

Status VerifyFolder(const fs::path& root, absl::FunctionRef<void(std::string_view)> damaged,
                    VerifyResult& result) {
  std::vector<std::string> names;
  return WalkFolder(root, names, [&](int space, const FolderEntry& entry) {
    if (entry.partial) return OkStatus();
    if (!IsOfThisVersion(names[space])) {
      result.unchecked.Add(entry.file.size_bytes);
      return OkStatus();
    }
    Status checked = CheckFile(root, names[space], entry);
    if (checked.ok()) result.whole.Add(entry.file.size_bytes);
    if (!absl::IsDataLoss(checked)) return checked;
    result.damaged.Add(entry.file.size_bytes);
    damaged(Message(checked));
    return OkStatus();
  });
}

Status CollectGarbage(const fs::path& root, const FolderGcRules& rules, FolderGcResult& result) {
  std::vector<std::string> names;
  std::vector<StoredFile> kept;
  const bool shared = access(UpkeepFolder(root).c_str(), F_OK) == 0;
  Status status = WalkFolder(root, names, [&](int space, const FolderEntry& entry) {
    const int64_t size_bytes = entry.file.size_bytes;
    const absl::Time used = CorrectFutureTime(entry.path, entry.file.used, absl::Now());
    if (entry.partial && shared) {
      if (absl::Now() - used < kSharedPartialLifetime) return OkStatus();
      return Remove(entry.path, size_bytes, result.abandoned);
    }
    if (entry.partial) {
      if (RemoveIfAbandoned(entry.path)) result.abandoned.Add(size_bytes);
      return OkStatus();
    }
    if (rules.unused_since && used <= *rules.unused_since) {
      return Remove(entry.path, size_bytes, result.expired);
    }
    Status checked;
    if (rules.remove_damaged && IsOfThisVersion(names[space])) {
      checked = CheckFile(root, names[space], entry);
    }
    if (absl::IsDataLoss(checked)) return Remove(entry.path, size_bytes, result.damaged);
    result.kept.Add(size_bytes);
    if (rules.quota_bytes) kept.push_back({entry.file.key, space, size_bytes, used});
    return checked;
  });

  std::ranges::sort(kept, {}, &StoredFile::used);
  for (const StoredFile& file : kept) {
    if (result.kept.size_bytes <= rules.quota_bytes) break;
    const Status removed =
        Remove(BlockPath(root / names[file.space], file.key), file.size_bytes, result.over_quota);
    status.Update(removed);
    if (!removed.ok()) continue;
    --result.kept.files;
    result.kept.size_bytes -= file.size_bytes;
  }
  return status;
}

}  // namespace rekindle
